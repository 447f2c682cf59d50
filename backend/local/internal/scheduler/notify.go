package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"maps"
	"strings"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/notify"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/internal/proc"
)

// notify sends word of a job's end, once, and leaves a warning on the job if that fails.
func (s *scheduler) notify(ctx context.Context, n ledger.Notice) {
	s.spawn(func() func() {
		err := n.Err
		if err == nil {
			err = send(ctx, n)
		}
		return func() {
			if err != nil {
				s.warn(ctx, n.Status.ID, "the notification was not sent: "+err.Error())
			}
		}
	})
}

// send runs the command as the submitter would have: in their folder, and with the job's environment.
func send(ctx context.Context, n ledger.Notice) error {
	env := launch.ParseEnviron(n.Private.Environ)
	maps.Copy(env, n.Plan.Spec.Env)
	for name, value := range n.Private.Secrets {
		if !strings.HasPrefix(name, plan.ReservedPrefix) {
			env[name] = value
		}
	}
	delete(env, proc.TokenVariable)
	env["STINT_FOLDER"] = cmp.Or(n.Plan.Code.Folder, n.Plan.Spec.Workdir, env["HOME"])
	how := *n.Plan.Spec.Notify
	if how.Command != "" {
		how.Command = fmt.Sprintf(`umask %03o; cd "$STINT_FOLDER" 2>/dev/null || true; %s`, n.Umask, how.Command)
	}
	return notify.Send(ctx, how, n.Private.Secrets[plan.WebhookSecret], launch.Environ(env), &n.Status)
}

func (s *scheduler) warn(ctx context.Context, id, warning string) {
	err := s.Update(ctx, func(tx *ledger.Tx) error {
		if _, err := tx.Live(); err != nil {
			return err
		}
		e, err := tx.Get(id)
		if err != nil {
			return err
		}
		e.Warnings = append(e.Warnings, warning)
		return tx.Put(e)
	})
	if err != nil {
		log.Printf("job %s: %s (%v)", id, warning, err)
	}
}
