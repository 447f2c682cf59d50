package stint

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle/checks"
	"github.com/stintml/stint/job"
)

const (
	probeFile   = "probe.txt"
	probeScript = `echo "probe on $(uname -sm)"; echo "$STINT_JOB_ID" > ` + probeFile + `; echo ok > "$STINT_CHECKPOINT_DIR/probe-$STINT_RANK"`
)

// Probe runs a short job in the image, queue and size of spec, in place of its
// command, to check that it starts, that its nodes reach each other and that
// logs and results come back. The job is deleted afterwards.
func (c *Client) Probe(ctx context.Context, spec job.Spec) ([]job.Check, error) {
	capabilities, err := c.Capabilities()
	if err != nil {
		return nil, err
	}
	probe := overlay(spec.Sections(), job.Spec{
		Name: "stint-probe", Command: job.Script(probeScript), NoWorkdir: true,
		Image: spec.Image, Resources: spec.Resources, Queue: spec.Queue, Share: spec.Share, Priority: spec.Priority,
		Timeout: job.Duration(time.Minute), StartTimeout: spec.StartTimeout,
	})
	if clearOutputs := c.backend(c.place().target).ClearOutputs; clearOutputs != nil {
		clearOutputs(&probe)
	}
	singleNode := spec.Nodes.Min == 1 && !spec.Nodes.Elastic()
	if capabilities.Has(driver.MultiNode) && !singleNode {
		probe.Nodes = job.Nodes{Min: 2, Max: 2}
	}
	j, err := c.Submit(ctx, probe, SubmitOptions{Attached: true, NoDefaults: true})
	if err != nil {
		return []job.Check{checks.Failed("probe: submit", err, "")}, nil //nolint:nilerr // the refusal is the finding
	}
	defer func() {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
		defer cancel()
		if err := j.Delete(cleanup); err != nil {
			c.notifyf("the probe job %s is still there: %v", j.ID(), err)
		}
	}()
	var log bytes.Buffer
	logErr := j.Logs(ctx, &log, LogOptions{Follow: true})
	status, err := j.Wait(ctx)
	if err != nil || status.State != job.Succeeded {
		return []job.Check{j.probeFailure(ctx, err)}, nil
	}
	found := []job.Check{checks.Passed("probe: image", "a job ran in %s", cmp.Or(probe.Image, "the target's own environment"))}
	if probe.Nodes.Min > 1 {
		// The agents start the command only after they have all met.
		found = append(found, checks.Passed("probe: network", "two nodes reached each other"))
	}
	if logErr != nil || !strings.Contains(log.String(), "probe on") {
		found = append(found, checks.Failed("probe: logs", fmt.Errorf("the job's output did not come back: %w", cmp.Or(logErr, io.ErrUnexpectedEOF)), "check your right to read the target's logs"))
	} else {
		found = append(found, checks.Passed("probe: logs", "the job's output came back"))
	}
	if err := j.readProbeFile(ctx); err != nil {
		return append(found, checks.Failed("probe: storage", err, "check the target's storage setting, and that the job may write there")), nil
	}
	return append(found, checks.Passed("probe: storage", "a file that the job wrote came back")), nil
}

func (j *Job) probeFailure(ctx context.Context, waitErr error) job.Check {
	// If ctx ended the wait, the user still needs to know why the job had not started.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	defer cancel()
	why, err := j.Why(ctx)
	if err != nil {
		return checks.Failed("probe: run", cmp.Or(waitErr, err), "")
	}
	check := job.Check{Name: "probe: run", Level: job.CheckFailed, Message: strings.TrimSuffix("the job is "+string(why.State)+": "+why.Message, ": ")}
	if len(why.Causes) > 0 {
		check.Message = check.Message + "; " + why.Causes[0].Message
		check.Fix = why.Causes[0].Fix
	}
	return check
}

func (j *Job) readProbeFile(ctx context.Context) error {
	files, err := j.Files(ctx, PullOptions{})
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Path != probeFile {
			continue
		}
		r, err := j.Open(ctx, file, 0)
		if err != nil {
			return err
		}
		defer r.Close()
		if content, err := io.ReadAll(r); err != nil || strings.TrimSpace(string(content)) == j.ID() {
			return err
		}
	}
	return fmt.Errorf("the file that job %s wrote did not come back", j.ID())
}
