package notify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/job"
)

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
	err = cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("it did not end within %v", timeLimit)
	default:
		return err
	}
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
