package drivertest

import (
	"time"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// pythonStandIn writes the report that stint's hook would have a real Python write, since the target's image may have
// none. Its packages are too many for a replica record.
const pythonStandIn = `hooks=${PYTHONPATH%%:*}
{
	printf 'python\tversion\t3.12.4\npackage\tScikit_Learn\t1.5.0\n'
	i=0; while [ $i -lt 400 ]; do printf 'package\tpackage-%s\t1.0\n' $i; i=$((i+1)); done
} >"$hooks/new" && mv "$hooks/new" "$hooks/script.report"
`

func recordOfWhatRan(f *fixture) {
	variables := map[string]string{"PYTHONPATH": "/nowhere"}
	running := f.submit(job.Spec{Env: variables, Command: job.Script(pythonStandIn + "echo ready; exec sleep 600")})
	short := f.submit(job.Spec{Env: variables, Command: job.Script(pythonStandIn + "exit 3")})
	want := func(status *job.Status) {
		env := status.Environment
		if env == nil || env.Python != "3.12.4" || env.Packages["scikit-learn"] != "1.5.0" || len(env.Packages) != 401 || env.Host == "" {
			f.Errorf("%s, which is %s, has the environment %+v and the warnings %q", status.ID, status.State, env, status.Warnings)
		}
	}
	f.wantEnd(short, job.Failed, 3)
	status := f.status(short)
	want(status)

	f.awaitOutput(running, "ready")
	f.check(backoff.Poll(f.ctx, 200*time.Millisecond, 2*time.Second, func() (done bool, err error) {
		status, err = running.Status(f.ctx)
		return err == nil && status.Environment != nil && status.Environment.Python != "", err
	}))
	want(status)

	// A backend may remove a cancelled job's pod, which leaves only the storage.
	f.check(running.Cancel(f.ctx, ""))
	f.wantEnd(running, job.Cancelled, job.ExitCancelled)
	if !status.Ephemeral {
		want(f.status(running))
	}
}

func toolFilesAreNoResults(f *fixture) {
	j := f.submit(job.Spec{
		Setup: []string{`mkdir -p env/conda-meta env/lib hf/xet/logs torch/hub; export HF_HOME=$PWD/hf TORCH_HOME=torch
			touch env/conda-meta/history env/lib/libz.so hf/token hf/xet/logs/xet_1.log torch/hub/trusted_list`},
		Command: job.Script("echo kept >env/model; echo kept >hf/notes"),
	})
	f.wantEnd(j, job.Succeeded, 0)
	f.wantPull(j, stint.PullOptions{}, map[string]string{"env/model": "kept\n", "hf/notes": "kept\n"})
}
