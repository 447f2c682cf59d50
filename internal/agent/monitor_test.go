package agent_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func TestTelemetryWhileRunning(t *testing.T) {
	t.Parallel()
	s := newSite(t, `echo step=1 loss=0.9; echo '{"step": 2, "loss": 0.5}'; echo Top-1: 71; await go; printf 'step=3 loss=0.25'`,
		job.Spec{Metrics: []string{`Top-1: (?P<top1>\d+)`}, Setup: []string{"echo version=3"}})
	tools := t.TempDir()
	write(t, filepath.Join(tools, "nvidia-smi"), "#!/bin/sh\necho '0, GPU-a, 99, 1, 2'; echo '1, GPU-b, [N/A], 512, 1024'\n")
	s.private.Environ[0] = "PATH=" + tools + ":" + strings.TrimPrefix(s.private.Environ[0], "PATH=")
	agent := s.start("--gpus", "1")

	var telemetry job.Telemetry
	eventually(t, "a sample", func() bool {
		_ = json.Unmarshal([]byte(read(s.path(1, "main-0", jobdir.TelemetryFile))), &telemetry)
		return len(telemetry.Usage) > 0
	})
	sample := telemetry.Usage[0]
	if diff := cmp.Diff([]job.GPUUsage{{ID: "1", MemoryBytes: new(int64(512 << 20)), MemoryTotalBytes: new(int64(1 << 30))}}, sample.GPUs); diff != "" {
		t.Error(diff)
	}
	if proc.ReportsUsage && (sample.CPUs == nil || sample.MemoryBytes == nil || *sample.MemoryBytes == 0) {
		t.Errorf("the sample lacks figures: %+v", sample)
	}
	s.awaitRecord(1, "main-0", func(r *jobdir.Record) bool { return r.Metrics["loss"] == 0.5 })

	s.open("go")
	agent.exits(0)
	if diff := cmp.Diff(map[string]float64{"loss": 0.25, "top1": 71}, s.record(1, "main-0").Metrics); diff != "" {
		t.Error(diff)
	}
}

func TestJobGoesOnWithoutTensorBoard(t *testing.T) {
	t.Parallel()
	s := newSite(t, "await go", job.Spec{TensorBoard: "runs"})
	tools := t.TempDir()
	write(t, filepath.Join(tools, "tensorboard"), "#!/bin/sh\necho Traceback; echo broken install; exit 1\n")
	s.private.Environ[0] = "PATH=" + tools + ":" + strings.TrimPrefix(s.private.Environ[0], "PATH=")
	agent := s.start()
	record := s.awaitRecord(1, "main-0", func(r *jobdir.Record) bool { return len(r.Warnings) > 0 })
	wantIn(t, record.Warnings[0], "TensorBoard is not running", "broken install")
	s.open("go")
	agent.exits(0)
	wantEqual(t, "the job's log", s.log(1, "main-0"), "")
}

func TestMemoryDoesNotGrowWithTheLog(t *testing.T) {
	t.Parallel()
	if !proc.ReportsUsage {
		t.Skip("this system does not report memory")
	}
	s := newSite(t, `head -c 50000000 /dev/zero; seq 300000 | sed 's/.*/step=& loss=0.& n&=1/'; mark printed; await go`, job.Spec{})
	agent := s.start()
	s.awaitMark("printed")
	if resident := agent.inner().Resident; resident > 20<<20 {
		t.Errorf("the agent holds %d bytes", resident)
	}
	s.open("go")
	agent.exits(0)
}
