//go:build e2e && linux

package aws_test

import (
	"fmt"
	"testing"

	"github.com/stintml/stint"
	"github.com/stintml/stint/job"
)

// In each attempt every rank shows the folder and saves its shard, and rank 0 also replaces the last step.
// Rank 1 then fails, once rank 0 has said through the nodes' network that it has saved.
const savesInTurns = `cd "$STINT_CHECKPOINT_DIR"; n=$STINT_ATTEMPT
echo "rank $STINT_RANK finds" $(find . -type f | sort | xargs -r grep -H .) $(readlink latest)
test $n = 3 && exit
echo $n > shard-$STINT_RANK
if test $STINT_RANK = 0; then
	rm -rf step-* latest; mkdir step-$n; echo $n > step-$n/model; ln -s step-$n latest
	exec python -c 'import socket; socket.create_server(("algo-1", 5000)).accept()'
fi
until python -c 'import socket; socket.create_connection(("algo-1", 5000))' 2>/dev/null; do sleep 0.2; done
exit 1`

func TestEveryRankFindsTheCheckpointsAfterARetry(t *testing.T) {
	t.Parallel()
	for _, late := range []bool{false, true} {
		t.Run(fmt.Sprint("late=", late), func(t *testing.T) {
			a := newAccount(t)
			if late {
				a.SyncLate()
			}
			j := a.submit(job.Spec{Command: job.Script(savesInTurns), Image: pytorchImage, Nodes: job.Nodes{Min: 2, Max: 2}, Retries: 2})
			a.wantEnd(j, job.Succeeded, "")
			for attempt := 2; attempt <= 3; attempt++ {
				for rank := range 2 {
					a.Contains(a.log(j, attempt), fmt.Sprintf("rank %d finds ./shard-0:%[2]d ./shard-1:%[2]d ./step-%[2]d/model:%[2]d step-%[2]d\n", rank, attempt-1))
				}
			}
			files, err := j.Files(a.ctx, stint.PullOptions{Checkpoints: true})
			a.Check(err)
			var names []string
			for _, file := range files {
				names = append(names, file.Path)
			}
			if got := fmt.Sprint(names); got != "[shard-0 shard-1 step-2/model]" {
				t.Errorf("the checkpoints are %s", got)
			}
		})
	}
}

// Rank 1 still has the file that rank 0 deletes, and lists it.
func TestAFolderThatOneRankPrunedIsNotTakenForHalfCopied(t *testing.T) {
	a := newAccount(t)
	j := a.submit(job.Spec{Nodes: job.Nodes{Min: 2, Max: 2}, Retries: 2, Command: job.Script(`cd "$STINT_CHECKPOINT_DIR"
case $STINT_ATTEMPT-$STINT_RANK in
1-0) mkdir checkpoint-9; touch checkpoint-9/model checkpoint-9/optimizer; exit 1;;
2-0) rm checkpoint-9/optimizer; echo pruned;;
3-*) echo "rank $STINT_RANK finds" $(find . -type f); exit;;
esac
sleep 600`)})
	a.awaitOutput(j, "pruned")
	a.Preempt(j.Seen().BackendID)
	a.wantEnd(j, job.Succeeded, "")
	a.Contains(a.log(j, 3), "rank 0 finds ./checkpoint-9/model\n", "rank 1 finds ./checkpoint-9/model\n")
}
