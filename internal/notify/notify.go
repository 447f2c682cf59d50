// Package notify sends the one notification that follows the last attempt of a job or sweep.
package notify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// Send announces the end of a job or sweep. It runs the command, in environ, and posts to the webhook, whichever
// are set, and tries the second even if the first fails. No error contains the webhook's URL, which is a secret.
func Send(ctx context.Context, how *job.Notify, private plan.Private, environ []string, status *job.Status) error {
	if how == nil {
		return nil
	}
	var errs []error
	if how.Command != "" {
		if err := run(ctx, how.Command, environ, status); err != nil {
			errs = append(errs, fmt.Errorf("the notify command failed: %w", err))
		}
	}
	if webhookURL := cmp.Or(private.Secrets[plan.WebhookSecret], how.Webhook); webhookURL != "" {
		if err := post(ctx, webhookURL, Summary(status)); err != nil {
			errs = append(errs, fmt.Errorf("the notify webhook failed: %w", err))
		}
	}
	return errors.Join(errs...)
}

// Creator is a store in which only one of several callers can create a file.
type Creator interface {
	// Create returns [fs.ErrExist] if the file exists.
	Create(ctx context.Context, name string, data []byte) error
}

// ClaimSweep is called by a trial that finds that all the trials of its sweep have ended. It fills in the
// sweep's status from theirs, and reports whether this trial is the one to [Send] it. Several trials can end
// at once, and only one of them is told so. The claim comes before the sending, so nothing is sent twice.
func ClaimSweep(ctx context.Context, store Creator, trialID string, sweep *job.Status, trials []job.Status) (bool, error) {
	sweep.Summarize(trials)
	err := store.Create(ctx, path.Join(jobdir.Job(sweep.ID), jobdir.AnnouncedFile), []byte(trialID))
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

const (
	// timeLimit applies to the command and to the webhook, each.
	timeLimit = 30 * time.Second
	tries     = 4
	// maxQuoted is how much of a server's error response is kept.
	maxQuoted = 300
)

// Summary says in one sentence how a job ended.
func Summary(s *job.Status) string {
	text := "Job " + s.ID
	if s.Name != "" && s.Name != s.ID {
		text = fmt.Sprintf("Job %s (%s)", s.Name, s.ID)
	}
	if s.Target != "" {
		text += " on " + s.Target
	}
	switch s.State {
	case job.Cancelled, job.Skipped:
		text += " was " + string(s.State)
	case job.Unknown:
		text += " ended in an unknown state"
	default:
		text += " " + string(s.State)
	}
	if s.StartedAt != nil && s.FinishedAt != nil {
		text += " after " + job.Duration(s.FinishedAt.Sub(*s.StartedAt).Round(time.Second)).String()
	}
	if s.Attempt > 1 {
		text += fmt.Sprintf(" and %d attempts", s.Attempt)
	}
	if detail := cmp.Or(s.Message, string(s.Reason)); detail != "" && s.State != job.Succeeded {
		text += ": " + detail
	}
	// A job that got past a fault is often the only one to know of it.
	for _, fault := range retry.Faults(s.Attempts) {
		if fault.Source != job.FaultInHistory && !strings.Contains(text, fault.Place()) {
			text += "; on the way, " + fault.String()
		}
	}
	return text
}

func run(ctx context.Context, script string, environ []string, status *job.Status) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	input, err := json.Marshal(status)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "/bin/sh", "-e", "-c", script)
	// Without the job's token, a scheduler does not take the command for a process that the job left behind.
	cmd.Env = append(proc.WithoutToken(environ),
		"STINT_JOB_ID="+status.ID, "STINT_JOB_NAME="+status.Name, "STINT_STATE="+string(status.State),
		"STINT_REASON="+string(status.Reason), "STINT_EXIT_CODE="+strconv.Itoa(status.ExitStatus()),
		"STINT_SUMMARY="+Summary(status))
	// Its output is not kept: it could hold a secret, and the error goes into the job's record.
	cmd.Stdin = bytes.NewReader(append(input, '\n'))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	err = ignore.Errors(cmd.Run(), exec.ErrWaitDelay)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("it did not end within %v", timeLimit)
	}
	return err
}

func post(ctx context.Context, webhookURL, text string) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	// Slack reads only these three characters as markup for links and mentions.
	text = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(text)
	body, err := json.Marshal(map[string]any{"text": text, "mrkdwn": false})
	if err != nil {
		return err
	}
	pauses := backoff.Pauses{First: 250 * time.Millisecond}
	for try := 1; ; try++ {
		again, retryAfter, err := postOnce(ctx, webhookURL, body)
		if !again || try == tries || backoff.Sleep(ctx, max(pauses.Next(), retryAfter)) != nil {
			return err
		}
	}
}

func postOnce(ctx context.Context, webhookURL string, body []byte) (again bool, after time.Duration, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, webhookURL, bytes.NewReader(body))
	if err != nil || !slices.Contains([]string{"http", "https"}, req.URL.Scheme) {
		return false, 0, errors.New("its address is not an http:// or https:// URL")
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil {
		// Some services give each webhook a host name of its own.
		return true, 0, errors.New(strings.ReplaceAll(err.Error(), req.URL.Hostname(), "HOST"))
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 {
		return false, 0, nil
	}
	answer, _ := io.ReadAll(io.LimitReader(resp.Body, 4096))
	words := strings.Join(strings.Fields(string(answer)), " ")
	// A server's error page may quote the path that it was asked for.
	for _, secret := range []string{req.URL.EscapedPath(), req.URL.Path, req.URL.RawQuery} {
		if len(secret) > 1 {
			words = strings.ReplaceAll(words, secret, "...")
		}
	}
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= 500, time.Duration(seconds) * time.Second,
		fmt.Errorf("%s: %.*s", resp.Status, maxQuoted, words)
}
