package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/notify"
	"github.com/stintml/stint/internal/plan"
	"github.com/stintml/stint/internal/proc"
	"github.com/stintml/stint/job"
)

// A job's secrets are erased as its end is committed, so a later scheduler could not send its
// notification. Each is therefore handed, before the commit, to a process of its own.

// NotifyArgument, after [Command] and the folder, runs [Notify].
const NotifyArgument = "notify"

// courier is a process that holds a notification, and waits to hear that it is due.
type courier struct {
	notice ledger.Notice
	cmd    *exec.Cmd
	input  io.WriteCloser
	// err is why there is no process.
	err error
}

func (s *scheduler) newCourier(n ledger.Notice) courier {
	c := courier{notice: n, err: n.Err, cmd: exec.Command(s.self, Command, s.Path(), NotifyArgument)}
	c.cmd.Dir, c.cmd.Stderr, c.cmd.SysProcAttr = "/", os.Stderr, &syscall.SysProcAttr{Setsid: true}
	if c.err == nil {
		c.input, c.err = c.cmd.StdinPipe()
	}
	if c.err == nil {
		c.err = c.cmd.Start()
	}
	if c.err == nil {
		c.err = json.NewEncoder(c.input).Encode(n)
	}
	return c
}

// release tells couriers whether the ends of their jobs were committed.
func (s *scheduler) release(ctx context.Context, couriers []courier, committed bool) {
	for _, c := range couriers {
		if c.cmd.Process != nil {
			_ = json.NewEncoder(c.input).Encode(committed) // Wait tells if it has gone
			c.input.Close()
		} else if committed && c.notice.Err == nil {
			// An upgrade may have removed this program. The scheduler is then about to leave, so this cannot wait.
			c.err = send(ctx, c.notice)
		}
		s.spawn(func() func() {
			if c.cmd.Process != nil {
				c.err = cmp.Or(c.cmd.Wait(), c.err)
			}
			return func() {
				if committed && c.err != nil {
					warnUnsent(ctx, s.Ledger, c.notice.Status.ID, c.err)
				}
			}
		})
	}
}

// Notify is a courier's process. It leaves a warning on the job if the notification cannot be sent.
func Notify(ctx context.Context, f ledger.Folder, input io.Reader) error {
	var n ledger.Notice
	decoder := json.NewDecoder(input)
	if decoder.Decode(&n) != nil {
		return nil //nolint:nilerr // the scheduler was killed before it had committed anything
	}
	var committed bool
	if decoder.Decode(&committed) != nil {
		// The scheduler was killed. Its successor may have a courier of its own.
		var err error
		if committed, err = isDue(ctx, f, n); err != nil {
			return err
		}
	}
	if !committed {
		return nil
	}
	failure := send(ctx, n)
	if failure == nil {
		return nil
	}
	l, err := ledger.Open(ctx, f)
	if err != nil {
		return errors.Join(failure, err)
	}
	defer l.Close()
	warnUnsent(ctx, l, n.Status.ID, failure)
	return nil
}

// isDue is for a courier whose scheduler was killed.
func isDue(ctx context.Context, f ledger.Folder, n ledger.Notice) (committed bool, _ error) {
	l, err := ledger.Open(ctx, f)
	if err != nil {
		return false, err
	}
	defer l.Close()
	// With the write lock, no successor is between erasing the secrets and committing.
	err = l.Update(ctx, func(tx *ledger.Tx) error {
		e, err := tx.Get(n.Status.ID)
		if err != nil {
			return err
		}
		// Killed between the two, the scheduler has left this process the only copy.
		_, secretsErr := os.Stat(f.PrivateFile(e.ID))
		committed = e.NoticeID == n.ID || e.NoticeID == "" && errors.Is(secretsErr, fs.ErrNotExist)
		return nil
	})
	if errors.Is(err, job.ErrNotFound) {
		return true, nil // only a job that has ended can be removed
	}
	return committed, err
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

func warnUnsent(ctx context.Context, l *ledger.Ledger, id string, why error) {
	warning := "the notification was not sent: " + why.Error()
	err := l.Update(ctx, func(tx *ledger.Tx) error {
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
