package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"syscall"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/notify"
)

// A job's secrets are erased as its end is committed, so a later scheduler could not send its
// notification. Each is therefore handed, before the commit, to a process of its own: a courier.
//
// Erasing the secrets is the step that makes a notification due. If they are still there, a later
// try makes a new courier. A courier shares the scheduler's lock until it knows which happened, so
// no later scheduler can erase them meanwhile, and two couriers never both send.

// NotifyArgument, after [Command] and the folder, runs [Notify].
const NotifyArgument = "notify"

// lockDescriptor is where a courier finds the scheduler's lock: the first of [exec.Cmd.ExtraFiles].
const lockDescriptor = 3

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
	c.cmd.ExtraFiles = []*os.File{s.lock}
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

// release tells couriers whether their notifications are due.
func (s *scheduler) release(ctx context.Context, couriers []courier) {
	for _, c := range couriers {
		due := s.PrivateErased(c.notice.Status.ID)
		if c.cmd.Process != nil {
			_ = json.NewEncoder(c.input).Encode(due) // Wait tells if it has gone
			c.input.Close()
		} else if due && c.notice.Err == nil {
			// An upgrade may have removed this program. The scheduler is then about to leave, so this cannot wait.
			c.err = send(ctx, c.notice)
		}
		s.spawn(func() func() {
			if c.cmd.Process != nil {
				c.err = cmp.Or(c.cmd.Wait(), c.err)
			}
			return func() {
				if due && c.err != nil {
					warnUnsent(ctx, s.Ledger, c.notice.Status.ID, c.err)
				}
			}
		})
	}
}

// Notify is a courier's process. It leaves a warning on the job if the notification cannot be sent.
func Notify(ctx context.Context, f ledger.Folder) error {
	lock := os.NewFile(lockDescriptor, lockFile)
	n, due := awaitRelease(f, os.Stdin)
	lock.Close()
	if !due {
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

// awaitRelease reads a notification from the scheduler, and then whether it is due.
func awaitRelease(f ledger.Folder, input io.Reader) (n ledger.Notice, due bool) {
	decoder := json.NewDecoder(input)
	if decoder.Decode(&n) != nil {
		return n, false // the scheduler was killed before it had erased anything
	}
	if decoder.Decode(&due) != nil {
		return n, f.PrivateErased(n.Status.ID) // it was killed later
	}
	return n, due
}

// send runs the command as the submitter would have: in their folder, and with the job's environment.
func send(ctx context.Context, n ledger.Notice) error {
	env := envvars.Parse(n.Private.Environ)
	maps.Copy(env, n.Plan.Spec.Env)
	n.Private.AddSecrets(env)
	env["STINT_FOLDER"] = cmp.Or(n.Plan.Code.Folder, n.Plan.Spec.Workdir, env["HOME"])
	how := *n.Plan.Spec.Notify
	if how.Command != "" {
		how.Command = fmt.Sprintf(`umask %03o; cd "$STINT_FOLDER" 2>/dev/null || true; %s`, n.Umask, how.Command)
	}
	return notify.Send(ctx, &how, n.Private, envvars.List(env), &n.Status)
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
