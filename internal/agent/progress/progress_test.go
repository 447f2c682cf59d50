package progress_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/agent/progress"
	"github.com/stintml/stint/internal/agent/watch"
)

// attempt is a project's view of one of its attempts.
type attempt struct {
	t *testing.T
	// n counts from 1.
	n        int
	dir      string
	counters watch.Counters
}

func (a *attempt) check(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

func (a *attempt) write(name, content string) {
	name = filepath.Join(a.dir, name)
	a.check(os.MkdirAll(filepath.Dir(name), 0o777))
	a.check(os.WriteFile(name, []byte(content), 0o666))
	a.check(os.Chtimes(name, time.Time{}, time.Unix(int64(1000+a.n), 0)))
}

// save writes content that no other attempt does. The name may hold the attempt's number, as {n}.
func (a *attempt) save(names ...string) {
	for _, name := range names {
		a.write(strings.ReplaceAll(name, "{n}", fmt.Sprint(a.n)), fmt.Sprint(name, a.n))
	}
}

func (a *attempt) load(name string) { _, _ = os.ReadFile(filepath.Join(a.dir, name)) }

// count logs ten steps, from one.
func (a *attempt) count(format string, from int) {
	for step := range 10 {
		a.counters.Line(fmt.Appendf(nil, format, from+step))
	}
}

// judge runs a project four times, and returns + for each attempt that made progress and - for each that did not.
func judge(t *testing.T, project func(*attempt)) (verdicts string) {
	dir := t.TempDir()
	files := func() []progress.File {
		all := progress.WrittenSince(t.Context(), dir, time.Time{})
		for i := range all {
			all[i].Name, all[i].Checkpoint = strings.CutPrefix(all[i].Name, "CHECKPOINTS/")
		}
		return all
	}
	stored := []byte("{}")
	for n := 1; n <= 4; n++ {
		a := &attempt{t: t, n: n, dir: dir}
		var mark progress.Mark
		err := json.Unmarshal(stored, &mark)
		a.check(err)
		unread := progress.WatchReads(mark.Latest(files()))
		project(a)
		evidence := progress.Evidence{Unread: unread(), Counters: a.counters.Snapshot(), Files: files()}
		verdicts += map[bool]string{true: "+", false: "-"}[mark.Advance(evidence)]
		stored, err = json.Marshal(mark)
		a.check(err)
	}
	return verdicts
}

func TestProjects(t *testing.T) {
	for name, c := range map[string]struct {
		want    string
		project func(*attempt)
	}{
		"does nothing": {"----", func(*attempt) {}},
		"writes only logs": {"----", func(a *attempt) {
			a.count("step=%d loss=0.5", 1)
			a.save("slurm-12{n}.out", "job.err", "train.o12{n}", "log.txt", "logs/rank{n}.txt", "runs/Jan0{n}_10-00-00_node/events.out.tfevents.{n}.node",
				"wandb/run-20270102_10000{n}-abc{n}/files/config.yaml", "outputs/2027-01-02/10-00-0{n}/train.log", "lightning_logs/version_{n}/metrics.csv")
		}},
		"Trainer resumes, and keeps one checkpoint": {"++++", func(a *attempt) {
			a.check(os.RemoveAll(filepath.Join(a.dir, "out")))
			a.save("out/checkpoint-{n}00/model.safetensors")
		}},
		"Trainer starts over": {"+---", func(a *attempt) {
			a.count("{'loss': '2.1', 'epoch': '0.%d'}", 10)
			a.save("out/checkpoint-100/model.safetensors", "out/runs/Jan0{n}_10-00-00_node/events.out.tfevents.{n}")
		}},
		"Lightning resumes within an epoch": {"++++", func(a *attempt) {
			a.counters.Line([]byte("Epoch 0:  10%|#"))
			a.save("lightning_logs/version_{n}/checkpoints/epoch=0-step={n}00.ckpt")
		}},
		"Lightning starts over": {"+---", func(a *attempt) {
			a.count("Epoch %d: 100%%", 0)
			a.save("lightning_logs/version_{n}/checkpoints/epoch=9-step=100.ckpt", "best/epoch=9-val_loss=0.4{n}.ckpt", "best/last-v{n}.ckpt")
		}},
		"starts over, and is stopped at another step each time": {"+---", func(a *attempt) {
			a.count("Epoch %d: 100%%", 0)
			a.save(fmt.Sprintf("outputs/2027-01-02/10-00-0{n}/checkpoints/epoch=%d.ckpt", []int{41, 24, 50, 33}[a.n-1]))
		}},
		"does so in silence": {"+-+-", func(a *attempt) { a.save(fmt.Sprintf("model_%d.pt", []int{41, 24, 50, 33}[a.n-1])) }},
		"resumes within an epoch, and counts its batches from zero": {"++++", func(a *attempt) {
			a.load(fmt.Sprintf("step_%d00/model.pt", a.n-1))
			a.count("epoch 0 step %d", 0)
			a.save("step_{n}00/model.pt")
		}},
		"Hydra starts over in a new folder": {"+---", func(a *attempt) {
			a.count("iter %d: loss 1.5", 0)
			a.save("outputs/2027-01-0{n}/10-00-0{n}/model.pt", "runs/detect/train{n}/weights/last.pt", "model_20270102_10000{n}.pt")
		}},
		"overwrites the checkpoint that it loaded": {"++++", func(a *attempt) {
			a.load("last.pt")
			a.save("last.pt")
		}},
		"loads it and saves it unchanged": {"+---", func(a *attempt) {
			a.load("last.pt")
			a.write("last.pt", "the same")
		}},
		"saves in the checkpoint folder": {"++++", func(a *attempt) { a.save("CHECKPOINTS/state") }},
		"starts over in the checkpoint folder": {"+---", func(a *attempt) {
			a.count("step %d/1000", 1)
			a.save("CHECKPOINTS/state")
		}},
		"saves elsewhere and logs its steps": {"-+++", func(a *attempt) {
			a.counters.Line([]byte("Namespace(lr=0.1, step=5000)"))
			a.count(`{"train/global_step": %d}`, 10*a.n)
		}},
		"saves elsewhere and counts steps in each epoch": {"-+++", func(a *attempt) {
			a.count(fmt.Sprintf("Epoch: [%d] step %%d", a.n), 0)
		}},
		"never reaches its second checkpoint": {"-+--", func(a *attempt) { a.count("step=%d", 10*min(a.n, 2)) }},
		"trains one fold after another": {"++++", func(a *attempt) {
			a.count("epoch %d", 0)
			a.save("fold{n}/epoch=9.ckpt")
		}},
		"fills in shards in any order": {"++++", func(a *attempt) { a.save(fmt.Sprint("shard-", 9-a.n, ".npy")) }},
	} {
		if runtime.GOOS != "linux" && strings.HasPrefix(name, "starts over, and") {
			continue // only Linux tells of reads
		}
		if got := judge(t, c.project); got != c.want {
			t.Errorf("a project that %s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestACheckpointThatIsNeverLoadedIsNoProgress(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of reads")
	}
	got := judge(t, func(a *attempt) {
		if a.n == 1 {
			a.save("tokens.bin")
		}
		a.load("tokens.bin")
		a.check(os.RemoveAll(filepath.Join(a.dir, "last.pt")))
		a.save("last.pt")
	})
	// Reading the first attempt's cache looks like resuming, once.
	if got != "++--" {
		t.Errorf("got %s", got)
	}
}

func TestEvenTheCheckpointFolderMustBeReadInTheEnd(t *testing.T) {
	a := &attempt{t: t, dir: t.TempDir()}
	var mark progress.Mark
	for a.n = 1; a.n <= 6; a.n++ {
		a.save("state")
		files := progress.WrittenSince(t.Context(), a.dir, time.Time{})
		files[0].Checkpoint = true
		if got := mark.Advance(progress.Evidence{Files: files, Unread: a.n > 1}); got != (a.n <= 5) {
			t.Errorf("the progress of attempt %d is %t", a.n, got)
		}
	}
}

func FuzzCounters(f *testing.F) {
	f.Add("Epoch: [3] step=12 {'epoch': '0.5', \"train/iter\": 1e999}")
	f.Fuzz(func(t *testing.T, line string) {
		var counters watch.Counters
		counters.Line([]byte(line))
		var mark progress.Mark
		for range 2 {
			if mark.Advance(progress.Evidence{Counters: counters.Snapshot()}) {
				t.Error("a log that repeats itself made progress")
			}
		}
		if _, err := json.Marshal(mark); err != nil {
			t.Error(err)
		}
	})
}
