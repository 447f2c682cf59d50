package agent_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/internal/protocol/control"
	"github.com/stintml/stint/job"
)

func newEphemeralSite(t *testing.T, script string, spec job.Spec) *site {
	s := newSite(t, script, spec)
	s.plan.Site.Ephemeral = true
	return s
}

func TestAllLingerUntilReleased(t *testing.T) {
	t.Parallel()
	s := newEphemeralSite(t, `[ $STINT_RANK = 0 ] || touch result`, job.Spec{Nodes: nodes(2)})
	agents := s.startAll()
	s.awaitRecord(1, "worker-0", isFinal)
	check(t, control.Release(t.Context(), s.dial("")))
	agents[0].exits(0)
	// The replica that has the files waits for its own release.
	check(t, control.Release(t.Context(), s.dial("worker-1")))
	agents[1].exits(0)
}

func TestNothingToHandOverKeepsNoAgent(t *testing.T) {
	t.Parallel()
	newEphemeralSite(t, "true", job.Spec{}).run(0)
	newEphemeralSite(t, `touch model "$STINT_CHECKPOINT_DIR/step"`, job.Spec{NoResults: true}).run(0)
}

func TestAnOutputTakesTheCheckpointsOfAnEphemeralSite(t *testing.T) {
	t.Parallel()
	const script = `echo 1 > "$STINT_CHECKPOINT_DIR/step"`
	output := t.TempDir()
	newEphemeralSite(t, script, job.Spec{Output: output}).run(0)
	wantEqual(t, "the checkpoint", read(filepath.Join(output, "checkpoints", "step")), "1\n")

	// With a file in the output's way, the agent has the only copy.
	blocked := newEphemeralSite(t, script, job.Spec{Output: filepath.Join(output, "checkpoints", "step", "out")})
	agent := blocked.start()
	wantVerdict(t, blocked.awaitRecord(1, "main-0", isFinal), "failed/SaveFailed/0", false)
	check(t, control.Release(t.Context(), blocked.dial("")))
	agent.exits(job.ExitStint)
}

func TestAnAgentRepeatsItsLastRecordUntilALongLogIsRead(t *testing.T) {
	t.Parallel()
	s := newEphemeralSite(t, "seq 30000", job.Spec{})
	s.plan.Site.Attached = true
	s.plan.Site.FramedLog = true
	agent := s.start()
	eventually(t, "the last record to come again", func() bool { return strings.Count(agent.stdout.String(), "awaitsReader") > 1 })
	check(t, control.LogRead(t.Context(), s.dial(""), 1))
	agent.exits(0)
}
