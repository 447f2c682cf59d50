package drivertest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func argumentsAndEnvironment(f *fixture) {
	args := []string{"a b", "", "{'k':1}", "$HOME", "$(HOME)", "*", "x,y", "a;b", "--name", "model.lr=1e-5", "two\nlines", "é\\n`id`", "{{other}}"}
	env := map[string]string{"GPUS": "0,1", "HCA": "=mlx5_0:1", "B64": "YQ==", "EMPTY": "", "REF": "$(GPUS) $GPUS", "MINE": "{{job_id}}"}
	const script = `printf '<%s>' "$@"; printf '[%s]' "$GPUS" "$HCA" "$B64" "${EMPTY-unset}" "$REF" "$MINE" ` +
		`"$STINT_JOB_ID" "$STINT_ATTEMPT" "$STINT_ROLE" "$STINT_RANK" "$STINT_NODES"; test -d "$STINT_CHECKPOINT_DIR" && cat`
	j := f.submit(job.Spec{Command: job.Args(append([]string{"sh", "-c", script, "sh"}, args...)...), Env: env})
	got := f.logs(j, stint.LogOptions{Follow: true})
	f.wantEnd(j, job.Succeeded, 0)
	f.wantText("the log", got, "<"+strings.Join(args, "><")+">[0,1][=mlx5_0:1][YQ==][][$(GPUS) $GPUS]["+j.ID()+"]["+j.ID()+"][1][main][0][1]")

	status := f.status(j)
	if status.Spec == nil || len(status.Spec.Command.Args) != len(args)+4 || status.Code == nil || status.Code.Digest == "" {
		f.Errorf("the job's spec and code were not kept: %+v, %+v", status.Spec, status.Code)
	}
	if status.StartedAt == nil || status.FinishedAt == nil || status.CreatedAt.IsZero() || status.Attempt != 1 || len(status.Attempts) != 1 {
		f.Errorf("times or attempts are missing: %+v", status)
	}
	if r := status.Replicas; len(r) != 1 || r[0].Name != "main-0" || r[0].State != job.Succeeded || r[0].ExitCode == nil {
		f.Errorf("replicas are %+v, want main-0 succeeded", r)
	}
}

func exitCodes(f *fixture) {
	own := f.submit(job.Spec{Command: job.Args("sh", "-c", "exit 42")})
	script := f.submit(job.Spec{Command: job.Script("false\necho done")})
	if status := f.wantEnd(own, job.Failed, 42); status.Reason != job.ReasonError {
		f.Errorf("the reason is %s, want Error", status.Reason)
	}
	f.wantEnd(script, job.Failed, 1)
	f.wantLog(script, "")
}

func missingCommand(f *fixture) {
	j := f.submit(job.Spec{Command: job.Args("no-such-program")})
	f.wantEnd(j, job.Failed, 127)
	why, err := j.Why(f.ctx)
	f.check(err)
	if len(why.Causes) == 0 || why.Causes[0].Reason != "MissingCommand" {
		f.Errorf("the causes are %+v, want MissingCommand", why.Causes)
	}
}

func logBytes(f *fixture) {
	const script = `printf 'first\n\n  indented  \n\ttab\n10%%\r50%%\r100%%\r\n\377\376bad\000\n'
echo error >&2
head -c 1048576 /dev/zero | tr '\0' x; echo
seq 10000
printf 'no newline'`
	var want strings.Builder
	want.WriteString("first\n\n  indented  \n\ttab\n10%\r50%\r100%\r\n\377\376bad\000\nerror\n" + strings.Repeat("x", 1<<20) + "\n")
	for i := range 10000 {
		fmt.Fprintln(&want, i+1)
	}
	want.WriteString("no newline")

	j := f.submit(job.Spec{Command: job.Script(script)})
	f.wantText("the followed log", f.logs(j, stint.LogOptions{Follow: true}), want.String())
	f.wantEnd(j, job.Succeeded, 0)
	f.wantLog(j, want.String())
	f.wantText("the last lines", f.logs(j, stint.LogOptions{Tail: new(3)}), "9999\n10000\nno newline")
	f.wantText("the log since a time to come", f.logs(j, stint.LogOptions{Since: time.Now().Add(time.Hour)}), "")
	stamp, rest, _ := strings.Cut(f.logs(j, stint.LogOptions{Tail: new(1), Timestamps: true}), " ")
	if at, err := time.Parse(time.RFC3339, stamp); err != nil || time.Since(at).Abs() > time.Hour || rest != "no newline" {
		f.Errorf("the last line with its time is %q %q", stamp, rest)
	}
}

func logsAsTheyCome(f *fixture) {
	j := f.submit(job.Spec{Command: job.Script("printf 'line\\nhalf a li'; exec sleep 600")})
	f.awaitOutput(j, "line\nhalf a li")
	f.check(j.Delete(f.ctx))
	_, err := f.client.Find(f.ctx, j.ID())
	f.wantError(err, job.ErrNotFound, "finding a job that was deleted while it ran")
}

func secrets(f *fixture) {
	const value = "s3cr3t-9f2c7a41"
	f.environ = append(f.environ, "CONFORMANCE_TOKEN="+value)
	spec := job.Spec{Command: job.Script(`echo "$CONFORMANCE_TOKEN" | tr a-z A-Z`), Secrets: []string{"CONFORMANCE_TOKEN"}, Workdir: f.folder}
	preview, err := f.client.DryRun(f.ctx, spec, stint.SubmitOptions{Attached: true, Environ: f.environ})
	f.check(err)
	j := f.submit(spec)
	shown := []any{preview, f.status(j)}
	if f.harness.Records != nil {
		shown = append(shown, f.harness.Records(f.T, j.ID()))
	}
	f.wantEnd(j, job.Succeeded, 0)
	f.wantLog(j, strings.ToUpper(value)+"\n")
	text, err := json.Marshal(append(shown, f.status(j)))
	// The second is the value in base64.
	f.check(err)
	if bytes.Contains(text, []byte(value)) || bytes.Contains(text, []byte("czNjcjN0LTlmMmM3YTQx")) {
		f.Errorf("the secret shows in %s", text)
	}
}

// stubborn saves on SIGTERM, and has a grandchild that ignores it.
const stubborn = `trap 'sleep 0.2; echo saved > saved.txt; echo saved; exit 0' TERM
sh -c 'trap "" TERM; while :; do sleep 1; done' &
echo ready
while :; do sleep 1 & wait $! || true; done`

func timeLimit(f *fixture) {
	j := f.submit(job.Spec{Command: job.Script(stubborn), Timeout: job.Duration(3 * time.Second), Grace: new(job.Duration(4 * time.Second))})
	if status := f.wantEnd(j, job.Failed, job.ExitTimedOut); status.Reason != job.ReasonTimedOut {
		f.Errorf("the reason is %s, want TimedOut", status.Reason)
	}
	f.wantPull(j, stint.PullOptions{}, map[string]string{"saved.txt": "saved\n"})
}

func cancel(f *fixture) {
	j := f.submit(job.Spec{Command: job.Script(stubborn), Grace: new(job.Duration(4 * time.Second))})
	f.awaitOutput(j, "ready")
	f.check(j.Cancel(f.ctx, "wrong learning rate"))
	f.check(j.Cancel(f.ctx, "wrong learning rate"))
	if status := f.wantEnd(j, job.Cancelled, job.ExitCancelled); !strings.Contains(status.Message, "wrong learning rate") {
		f.Errorf("the message is %q, want the reason for cancelling", status.Message)
	}
	f.check(j.Cancel(f.ctx, "once more"))
	if log := f.logs(j, stint.LogOptions{}); !strings.HasPrefix(log, "ready\n") || !strings.HasSuffix(log, "saved\n") {
		f.Errorf("the log is %q, want ready and then saved", log)
	}
	f.wantPull(j, stint.PullOptions{}, map[string]string{"saved.txt": "saved\n"})
}

// savesAloud has a script that prints as it saves, above each kind of reader that SIGTERM would end first.
const savesAloud = `echo 'trap "echo saving; sleep 0.5; echo saved; echo saved > saved.txt; exit 0" TERM
echo ready
while :; do sleep 1 & wait $! || true; done' > train.sh
sh train.sh 2>&1 | cat | tee train.log
echo unreachable > saved.txt`

func cancelOfAPipeline(f *fixture) {
	j := f.submit(job.Spec{Command: job.Script(savesAloud), Keep: []string{"saved.txt", "train.log"}})
	f.awaitOutput(j, "ready")
	f.check(j.Cancel(f.ctx, ""))
	f.wantEnd(j, job.Cancelled, job.ExitCancelled)
	_, files := f.pull(j, stint.PullOptions{})
	f.wantText("saved.txt", files["saved.txt"], "saved\n")
	if log := files["train.log"]; !strings.HasSuffix(log, "saved\n") {
		f.Errorf("tee wrote %q, want all that the script printed", log)
	}
}

func leftRunning(f *fixture) {
	abandons := f.submit(job.Spec{Command: job.Script("sleep 600 &")})
	tidy := f.submit(job.Spec{Setup: []string{"sleep 600 &"}, Command: job.Script("(sleep 0.5; echo late > late.txt) &")})
	warnings := strings.Join(f.wantEnd(abandons, job.Succeeded, 0).Warnings, "\n")
	if !strings.Contains(warnings, "were stopped (sleep)") || !strings.Contains(warnings, "`wait`") {
		f.Errorf("the warnings are %q, want the process that was stopped, and the fix", warnings)
	}
	if warnings := strings.Join(f.wantEnd(tidy, job.Succeeded, 0).Warnings, "\n"); strings.Contains(warnings, "still running") {
		f.Errorf("a job that lost nothing has the warnings %q", warnings)
	}
	f.wantPull(tidy, stint.PullOptions{}, map[string]string{"late.txt": "late\n"})
}

func limitsOfTheSetup(f *fixture) {
	j := f.run(job.Spec{Setup: []string{"ulimit -Sn 321", "ulimit -Hn 654", "umask 027"}, Command: job.Script("ulimit -Sn; ulimit -Hn; umask")})
	f.wantLog(j, "321\n654\n0027\n")
}

func untilDone(f *fixture) {
	spec := job.Spec{UntilDone: true, Timeout: job.Duration(3 * time.Second), Command: job.Script(`[ ! -e step-1.pt ] || exit 0
echo saved >step-1.pt
sleep 600`)}
	if !f.supports(driver.UntilDone, spec) {
		return
	}
	attempts := f.status(f.run(spec)).Attempts
	if before := attempts[max(len(attempts)-2, 0)]; before.Reason != job.ReasonTimedOut || !before.Progress.Made {
		f.Errorf("the attempts are %+v, want one that made progress until its time limit, and then a success", attempts)
	}
}
