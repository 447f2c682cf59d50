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

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/notify"
)

// A job's secrets are erased when its end is committed, so a later scheduler could not send its
// notification. Each notification is therefore given to a process of its own, a notifier, before the commit.
//
// A notification becomes due when the secrets are erased. If the transaction fails before that, the
// next try starts another notifier. A notifier holds the scheduler's lock until it knows whether it
// is due. No later scheduler can erase the secrets meanwhile, so two notifiers never both send.

// NotifyArgument, after [Command] and the folder, runs [Notify].
const NotifyArgument = "notify"

// lockDescriptor is where a notifier finds the scheduler's lock: the first of [exec.Cmd.ExtraFiles].
const lockDescriptor = 3

// notifier is a process that holds a notification, and waits to hear that it is due.
type notifier struct {
	notification jobdb.Notification
	cmd          *exec.Cmd
	input        io.WriteCloser
	// err is why there is no process.
	err error
}

func (s *scheduler) startNotifier(n jobdb.Notification) notifier {
	c := notifier{notification: n, err: n.Err, cmd: exec.Command(s.self, Command, s.Path(), NotifyArgument)}
	c.cmd.Dir = "/"
	c.cmd.Stderr = os.Stderr
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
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

// release tells notifiers whether their notifications are due.
func (s *scheduler) release(ctx context.Context, notifiers []notifier) {
	for _, c := range notifiers {
		due := s.PrivateErased(c.notification.Status.ID)
		if c.cmd.Process != nil {
			_ = json.NewEncoder(c.input).Encode(due) // if the notifier has gone, Wait says so
			c.input.Close()
		} else if due && c.notification.Err == nil {
			// An upgrade may have removed this program. The scheduler is then about to exit, so it sends the notification now.
			c.err = send(ctx, c.notification)
		}
		s.spawn(func() func() {
			if c.cmd.Process != nil {
				c.err = cmp.Or(c.cmd.Wait(), c.err)
			}
			return func() {
				if due && c.err != nil {
					warnUnsent(ctx, s.DB, c.notification.Status.ID, c.err)
				}
			}
		})
	}
}

// Notify is a notifier's process. It leaves a warning on the job if the notification cannot be sent.
func Notify(ctx context.Context, f jobdb.Folder) error {
	lock := os.NewFile(lockDescriptor, lockFile)
	// The scheduler sends the notification, and later whether it is due. If it is killed before the first, it has erased nothing.
	var n jobdb.Notification
	var due bool
	decoder := json.NewDecoder(os.Stdin)
	if decoder.Decode(&n) == nil && decoder.Decode(&due) != nil {
		due = f.PrivateErased(n.Status.ID) // it was killed between the two
	}
	lock.Close()
	if !due {
		return nil
	}
	failure := send(ctx, n)
	if failure == nil {
		return nil
	}
	db, err := jobdb.Open(ctx, f)
	if err != nil {
		return errors.Join(failure, err)
	}
	defer db.Close()
	warnUnsent(ctx, db, n.Status.ID, failure)
	return nil
}

// send runs the command as the submitter would have: in their folder, and with the job's environment.
func send(ctx context.Context, n jobdb.Notification) error {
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

func warnUnsent(ctx context.Context, db *jobdb.DB, id string, why error) {
	warning := "the notification was not sent: " + why.Error()
	err := db.Update(ctx, func(tx *jobdb.Tx) error {
		tx.Live() // refreshes the scheduler's cache
		j, err := tx.Get(id)
		if err != nil {
			return err
		}
		j.Warnings = append(j.Warnings, warning)
		tx.Put(j)
		return nil
	})
	if err != nil {
		log.Printf("job %s: %s (%v)", id, warning, err)
	}
}
