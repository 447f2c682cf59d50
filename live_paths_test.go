package stint

import (
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func TestOnlyTheProgramAndItsScriptAreTakenFromTheCopy(t *testing.T) {
	live := liveFolder{names: []string{"/p"}, copied: func(name string) bool { return !strings.HasPrefix(name, "ignored") }}
	for _, c := range []struct{ typed, runs, mention string }{
		{"python /p/train.py", "python ./train.py", ""},
		{"/p/.venv/bin/python -u /p/train.py", "./.venv/bin/python -u ./train.py", ""},
		{"/p/run --out /p/out", "./run --out /p/out", "/p/out"},
		{"bash /p/run", "bash ./run", ""},
		{"/p/train.py:main", "./train.py:main", ""},
		{"env A=1 uv run /p/train.py --config /p/config.py", "env A=1 uv run ./train.py --config /p/config.py", "/p/config.py"},
		{"python -m torch.distributed.run --nproc-per-node 2 /p/train.py", "python -m torch.distributed.run --nproc-per-node 2 ./train.py", ""},
		{"python -m tool /p/config.py", "python -m tool /p/config.py", "/p/config.py"},
		{"cp /p/a.py b.py", "cp /p/a.py b.py", "/p/a.py"},
		{"python /p/ignored.py", "python /p/ignored.py", "/p/ignored.py"},
		{"python train.py --data=/p", "python train.py --data=/p", "/p"},
		{"python /project/train.py /mnt/p/x", "python /project/train.py /mnt/p/x", ""},
	} {
		spec := job.Spec{Command: job.Args(strings.Fields(c.typed)...)}
		live.runFromCopy(&spec)
		mention, _ := live.firstMention(&spec)
		if runs := strings.Join(spec.Command.Args, " "); runs != c.runs || mention != c.mention {
			t.Errorf("%s: runs %q and points out %q, want %q and %q", c.typed, runs, mention, c.runs, c.mention)
		}
	}
}
