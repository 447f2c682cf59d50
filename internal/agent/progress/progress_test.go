package progress_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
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
	// hangs means that it shows no work between its start and its stop, and busy that it uses its processors.
	hangs, busy bool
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

// bar draws a progress bar that gets ten further.
func (a *attempt) bar(from, total int) {
	a.counters.Line(fmt.Appendf(nil, "  0%%|  | 0/%d [00:00<?, ?it/s]", total))
	a.count(fmt.Sprintf(" 20%%%%|## | %%d/%d [00:01<00:09, 1.00it/s]", total), from)
}

// resume loads a file, and saves over it.
func (a *attempt) resume(name string) {
	a.load(name)
	a.save(name)
}

// judge runs a project so many times. For each attempt it returns + if it made progress, ? if it had the benefit
// of the doubt, and otherwise -. It also returns what was seen of the last.
func judge(t *testing.T, attempts int, project func(*attempt)) (verdicts, signs string) {
	dir := t.TempDir()
	files := func() []progress.File {
		all := progress.WrittenSince(t.Context(), dir, time.Time{})
		for i := range all {
			all[i].Name, all[i].Checkpoint = strings.CutPrefix(all[i].Name, "CHECKPOINTS/")
		}
		return all
	}
	stored := []byte("{}")
	for n := 1; n <= attempts; n++ {
		a := &attempt{t: t, n: n, dir: dir}
		var mark progress.Mark
		err := json.Unmarshal(stored, &mark)
		a.check(err)
		evidence := progress.Evidence{Left: mark.Latest(files())}
		reads := progress.WatchReads(evidence.Left)
		project(a)
		evidence.Read, evidence.AllReadsSeen = reads.Close()
		evidence.Counters = a.counters.Snapshot()
		evidence.Files = files()
		evidence.Working = !a.hangs
		evidence.Busy = a.busy
		judged := mark.Advance(evidence)
		signs = judged.Signs
		switch {
		case judged.Assumed:
			verdicts += "?"
		case judged.Made:
			verdicts += "+"
		default:
			verdicts += "-"
		}
		stored, err = json.Marshal(mark)
		a.check(err)
	}
	return verdicts, signs
}

func needReads(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells of reads")
	}
}

func TestProjects(t *testing.T) {
	needReads(t)
	longDoubt := "+" + strings.Repeat("?", 30) + "-"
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
		"does so in silence": {"+-?-", func(a *attempt) { a.save(fmt.Sprintf("model_%d.pt", []int{41, 24, 50, 33}[a.n-1])) }},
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
		"saves in the checkpoint folder, and never loads": {"+???-", func(a *attempt) { a.save("CHECKPOINTS/state") }},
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
		"names its outputs by their hashes": {"+++++", func(a *attempt) {
			a.save("emb/a"+strings.Repeat("x", a.n)+".npy", "emb/b"+strings.Repeat("x", a.n)+".npy")
		}},
		"makes a folder for each item that is left": {"+++++", func(a *attempt) {
			a.count("step %d", 1)
			a.save("out/{n}1/answer.json", "out/{n}2/answer.json")
		}},
		"goes through the same steps in a second stage": {"++?+?+", func(a *attempt) {
			step := (a.n - 1) % 2 * 10
			name := []string{"pre.pt", "ft.pt", "rl.pt"}[(a.n-1)/2]
			a.load("pre.pt")
			a.load("ft.pt")
			a.load("rl.pt")
			a.count("step=%d", step)
			a.write(name, fmt.Sprint(step))
		}},
		"warms up before its true steps": {"+++++", func(a *attempt) {
			a.count("compiling step %d", 1)
			a.count("step=%d", 10*a.n)
			a.resume("last.pt")
		}},
		"does so, and saves elsewhere": {"-++++", func(a *attempt) {
			a.count("warmup step %d", 1)
			a.count("step=%d", 10*a.n)
		}},
		"counts epochs anew in each fold": {"+++++", func(a *attempt) {
			a.counters.Line(fmt.Appendf(nil, "fold %d", a.n))
			a.count("epoch %d", 1)
			a.resume("last.pt")
		}},
		"resumes, and counts from each attempt's start": {longDoubt, func(a *attempt) {
			a.count("step %d", 1)
			a.resume("last.pt")
		}},
		"reads its history and not its checkpoint": {longDoubt, func(a *attempt) {
			a.resume("history.json")
			a.save("last.pt")
		}},
		"reads back what it has just saved": {"+---", func(a *attempt) {
			a.save("best.pt")
			a.load("best.pt")
		}},
		// Reading the first attempt's cache looks like resuming, once.
		"reads its cache and not its checkpoint": {"++--", func(a *attempt) {
			if a.n == 1 {
				a.save("tokens.bin")
			}
			a.load("tokens.bin")
			a.save("last.pt")
		}},
		"hangs, and saves the same step when it is stopped": {"+---", func(a *attempt) {
			a.hangs = true
			a.counters.Line([]byte("Resuming from step 40"))
			a.resume("last.pt")
		}},
		"works in silence, and says where it resumes": {"++++++", func(a *attempt) {
			a.hangs = true
			a.counters.Line(fmt.Appendf(nil, "Resuming from %d", 10*a.n))
			a.resume("last.pt")
		}},
		"hangs, and says when it resumes": {"+???---", func(a *attempt) {
			a.hangs = true
			a.counters.Line(fmt.Appendf(nil, "resumed at 179890428%[1]d.5, or resumed at 1%[1]d:04:05", a.n))
			a.resume("last.pt")
		}},
		"hangs, and prints no step": {"+???---", func(a *attempt) {
			a.hangs = true
			a.resume("last.pt")
		}},
		"computes in silence, and saves when it is stopped": {longDoubt, func(a *attempt) {
			a.hangs, a.busy = true, true
			a.resume("last.pt")
		}},
		"starts over in YOLO's next folder": {"+---", func(a *attempt) {
			a.count("step=%d", 1)
			a.save("runs/train/exp{n}/weights/last.pt", "runs/train/exp{n}/results.csv")
		}},
		"starts over in a numbered folder of its own": {"+???--", func(a *attempt) {
			a.count("step=%d", 1)
			a.save("runs/resnet50_{n}/last.pt", "runs/resnet50_{n}/batch0.jpg", "runs/resnet50_{n}/batch1.jpg")
		}},
		"starts over in silence, in a folder with a new name": {"+???--", func(a *attempt) {
			a.save("runs/"+strings.Repeat("x", a.n)+"/last.pt", "runs/"+strings.Repeat("x", a.n)+"/args.json")
		}},
		"starts over under a numbered name": {"+???--", func(a *attempt) {
			a.count("step=%d", 1)
			a.save("model_job10{n}.pt")
		}},
		"resumes from the folder of the run before": {"+++++", func(a *attempt) {
			a.load(fmt.Sprintf("runs/resnet50_%d/last.pt", a.n-1))
			a.save("runs/resnet50_{n}/last.pt")
		}},
		"saves elsewhere, and its bar goes on": {"-+++", func(a *attempt) {
			a.bar(1, 10)
			a.bar(10*a.n, 1000)
		}},
		"saves elsewhere, and its bar shows what is left": {"-+++", func(a *attempt) { a.bar(1, 1000-10*a.n) }},
		"starts its bar over, a little faster each time":  {"----", func(a *attempt) { a.bar(a.n, 1000) }},
	} {
		if got, _ := judge(t, len(c.want), c.project); got != c.want {
			t.Errorf("a project that %s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestTheSignsAreTold(t *testing.T) {
	needReads(t)
	for want, project := range map[string]func(*attempt){
		"it saved nothing in its folder or $STINT_CHECKPOINT_DIR; its log shows no step": func(*attempt) {},
		"it did not read last.pt; it wrote new content to last.pt; its log counted from step 1 again": func(a *attempt) {
			a.count("step %d", 1)
			a.save("args.json", "last.pt")
		},
		"it read last.pt; it wrote last.pt with the same content as before; its log stayed at step 4; it showed no work in the second half of its time": func(a *attempt) {
			a.hangs = true
			a.counters.Line([]byte("from step 4"))
			a.load("last.pt")
			a.write("last.pt", "4")
		},
	} {
		if _, got := judge(t, 2, project); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyLateWorkIsWorking(t *testing.T) {
	for lastMove, want := range map[time.Duration]bool{0: false, time.Minute: false, 50 * time.Minute: true} {
		synctest.Test(t, func(t *testing.T) {
			running, stop := context.WithTimeout(t.Context(), time.Hour)
			defer stop()
			started := time.Now()
			moves := func() int { return int(min(time.Since(started), lastMove) / time.Second) }
			if got := progress.Working(running, moves, progress.WatchReads(nil)); got != want {
				t.Errorf("a log that moves for %s of an hour: got %t", lastMove, got)
			}
		})
	}
}

func FuzzCounters(f *testing.F) {
	f.Add("Epoch: [3] step=12 {'epoch': '0.5', \"train/iter\": 1e999} 3/9 [ 4it [ loss=2")
	f.Fuzz(func(t *testing.T, line string) {
		var counters watch.Counters
		counters.Line([]byte(line))
		var mark progress.Mark
		for range 2 {
			if mark.Advance(progress.Evidence{Counters: counters.Snapshot()}).Made {
				t.Error("a log that repeats itself made progress")
			}
		}
		if _, err := json.Marshal(mark); err != nil {
			t.Error(err)
		}
	})
}
