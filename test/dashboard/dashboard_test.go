//go:build e2e

package dashboard_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// machine is a user with four stand-in GPUs.
type machine struct{ *harness.User }

func newMachine(t *testing.T) machine {
	m := machine{harness.NewUser(t)}
	m.Configure("targets:\n  local: {backend: local, slots: 8}\n")
	m.CopyIn("test/dashboard/testdata")
	m.OnPath(m.Project) // for nvidia-smi
	m.Export("LANG=C.UTF-8")
	return m
}

func (m machine) submit(name string, args ...string) string {
	m.Helper()
	return m.Submit(append([]string{"--name", name}, args...)...)
}

// serve starts the dashboard and logs a browser in.
func (m machine) serve() (b *browser, base string, pid int) {
	ui := m.Background("ui", "--port", "0")
	address := ui.AwaitMatch(`(?m)^(http://.*)\n`)
	base, _, _ = strings.Cut(address, "/?")
	b = newBrowser(m.T)
	b.open(base + "/")
	b.awaitText("body", "needs the token")
	b.call("POST", "/se/log", map[string]string{"type": "browser"}, nil) // that refusal is not a fault
	b.open(address)
	b.await(`location.search === "" && document.querySelector("h1")`)
	return b, base, ui.Cmd.Process.Pid
}

func TestDashboard(t *testing.T) {
	m := newMachine(t)
	b, base, pid := m.serve()
	b.awaitText(".empty", "No jobs yet")

	training := m.submit("resnet50", "--nodes", "2", "--gpus", "2", "--label", "team=vision", "--", "./train.sh", "0.06", "5000", "0.2")
	sweep := m.submit("lr-search", "--sweep", "lr=0.02,0.05,0.1,0.3", "--", "./train.sh", "{{lr}}", "40", "0")
	failed := m.submit("llama-finetune", "--", "sh", "-c", "echo loading shards; echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'; exit 1")
	waiting := m.submit("bert-large", "--gpus", "4", "--label", "team=language", "--", "true")

	t.Run("ListUpdatesAndFilters", func(t *testing.T) {
		b.t = t
		b.awaitText("tbody tr", "4 succeeded")
		b.awaitText("tbody tr", "bert-large")
		b.screenshot("list")
		b.press("input[type=search]", "vision")
		b.await(`document.querySelectorAll("tbody tr").length === 1 && location.search === "?q=vision"`)
		b.press("tbody a", enterKey)
		b.await(fmt.Sprintf("location.pathname === '/jobs/local/%s'", training))
	})

	t.Run("LogAndCurveAppearLive", func(t *testing.T) {
		b.t = t
		b.open(base + "/jobs/local/" + training)
		b.awaitText(".log", "[worker-1] step=")
		b.await(`[...document.querySelectorAll(".chart img")].some(i => i.alt === "loss by step" && i.naturalWidth > 0)`)
		b.eval(`window.before = [document.querySelector(".log").textContent, document.querySelector("img[alt='loss by step']").src]`)
		b.await(`document.querySelector(".log").textContent !== before[0] && document.querySelector("img[alt='loss by step']").src !== before[1]`)
		b.awaitText(".chart h2", "GPU use")
		if os.Getenv("STINT_TEST_SCREENSHOTS") != "" {
			b.awaitText(".log", "step=120 ")
		}
		b.screenshot("job")
		b.press("#theme", enterKey)
		b.await(`document.documentElement.dataset.theme === "dark"`)
		b.screenshot("job-dark")
		b.press("#theme", enterKey)

		b.open(base + "/jobs/local/" + training + "?replica=worker-1&q=STEP%3D2+")
		b.awaitText(".card p", "1 matching line")
	})

	t.Run("WhyAndCapacity", func(t *testing.T) {
		b.t = t
		b.open(base + "/jobs/local/" + waiting)
		b.awaitText(".why", "GPU")
		b.screenshot("waiting")
		b.open(base + "/jobs/local/" + failed)
		b.awaitText(".why", "the GPU ran out of memory")
		b.awaitText(".log", "loading shards")
		b.awaitText("td", "lost to restarts")
		b.screenshot("failed")
		b.open(base + "/capacity")
		b.awaitText("td", "resnet50")
		b.awaitText("td", "default")
		b.screenshot("capacity")
	})

	t.Run("WhatAJobRanWith", func(t *testing.T) {
		b.t = t
		packages := t.TempDir()
		m.Write(packages+"/torch-2.13.0.dist-info/METADATA", "")
		id := m.submit("versions", "-e", "PYTHONPATH="+packages, "--", "python3", "-c", "pass")
		b.open(base + "/jobs/local/" + id)
		b.awaitText("dd", "torch 2.13.0")
		b.press("summary", enterKey)
		b.awaitText("details[open] pre", "torch==2.13.0")
		b.screenshot("environment")
	})

	t.Run("SweepComparesTrials", func(t *testing.T) {
		b.t = t
		b.open(base + "/jobs/local/" + sweep + "?metric=loss")
		b.await(fmt.Sprintf(`document.querySelector("tbody tr")?.textContent.includes("%s.3")`, sweep))
		b.await(`document.querySelector("figcaption")?.children.length === 4`)
		b.awaitText("h2", "best loss first (lowest is best)")
		b.awaitText("th", "last loss")
		b.awaitText("a", "trial-2/model.pt")
		b.screenshot("sweep")
		if got := b.eval(`fetch(document.querySelector("td a[download]").href).then(r => r.text())`); got != "weights\n" {
			t.Errorf("a downloaded result holds %q", got)
		}
	})

	t.Run("AnUnknownCurveIsRankedOnlyWhenAsked", func(t *testing.T) {
		b.t = t
		id := m.submit("odd", "--sweep", "x=1,2", "--", "echo", "wobble={{x}}")
		m.Stint("wait", id)
		b.open(base + "/jobs/local/" + id)
		b.awaitText("h2", "not ranked")
		b.eval(`(select => { select.value = "wobble:max"; select.dispatchEvent(new Event("change")); return "" })(document.querySelector("select[name=metric]"))`)
		b.awaitText("h2", "highest is best")
		b.await(fmt.Sprintf(`document.querySelector("tbody tr")?.textContent.includes("%s.1")`, id))
	})

	t.Run("PointingAtACurveShowsItsValue", func(t *testing.T) {
		b.t = t
		id := m.submit("three-steps", "--", "printf", `step=%d loss=%d\n`, "0", "11", "50", "22", "100", "33")
		m.Stint("wait", id)
		b.open(base + "/jobs/local/" + id)
		b.awaitText("figcaption strong", "33")
		for x, want := range map[int][2]string{-150: {"step: 0", "11"}, 0: {"step: 50", "22"}} {
			b.point(".plot", x)
			b.awaitText(".chart h2", want[0])
			b.awaitText("figcaption strong", want[1])
		}
		b.screenshot("pointing")
		b.point("h1", 0)
		b.awaitText("figcaption strong", "33")
	})

	t.Run("CancelAndRetryByKeyboard", func(t *testing.T) {
		b.t = t
		b.open(base + "/jobs/local/" + training)
		b.await(`document.querySelector("#cancel:not([hidden])")`)
		b.press("#cancel", enterKey)
		b.call("POST", "/alert/accept", struct{}{}, nil)
		b.awaitText(".under .badge", "cancelled")
		if state := m.Stint("get", training, "-o", "json"); !strings.Contains(state, "from the dashboard") {
			t.Errorf("the job was not cancelled by the dashboard: %s", state)
		}
		b.open(base + "/jobs/local/" + failed)
		b.await(`document.querySelector("#retry:not([hidden])")`)
		b.press("#retry", enterKey)
		b.await(fmt.Sprintf(`!location.pathname.endsWith(%q) && document.querySelector("h1")?.textContent === "llama-finetune"`, failed))
	})

	t.Run("UsersTextStaysText", func(t *testing.T) {
		b.t = t
		const markup = `<script>window.ran=1</script><img src=x onerror=window.ran=1>`
		id := m.submit(markup, "--label", "note="+markup, "--", "sh", "-c", `printf '\033[31m%s\n' "$1"; echo x > '<b>file'; exit 1`, "sh", markup)
		for page, places := range map[string][]string{"/": {"td a", "td:last-child"}, "/jobs/local/" + id: {"h1", ".log", "dd", ".why pre"}} {
			b.open(base + page)
			for _, place := range places {
				b.awaitText(place, markup)
			}
			if b.eval(`Boolean(window.ran || document.querySelector("main script, main img[src=x], main b"))`) != false {
				t.Errorf("markup took effect on %s", page)
			}
		}
	})

	t.Run("AMillionLines", func(t *testing.T) {
		b.t = t
		id := m.submit("chatty", "--", "seq", "-f", "line %.0f of a long log", "1000000")
		m.Stint("wait", id)
		b.open(base + "/jobs/local/" + id)
		b.awaitText(".log", "line 1000000 ")
		b.await(`document.querySelector(".log").childElementCount <= 2000`)
		b.press("input[type=search]", "line 12345 ")
		b.awaitText(".card p", "1 matching line")
		wantLittleMemory(t, pid)
	})

	t.Run("FiftyThousandJobs", func(t *testing.T) {
		b.t = t
		m.FillHistory(50_000, "--no-workdir")
		const rows = `document.querySelectorAll("tbody tr").length`
		b.open(base + "/")
		b.await(rows + " === 100")
		b.press(".more", enterKey)
		b.await(rows + " === 300")
		b.open(base + "/?limit=50000")
		b.await(rows + ` === 2000 && document.querySelector(".more").hidden`)
		// These are older than any job that a list reaches.
		for query, name := range map[string]string{"q=lr-search": "lr-search", "q=" + failed: "llama-finetune", "state=cancelled": "resnet50"} {
			b.open(base + "/?" + query)
			b.await(rows + " === 1")
			b.awaitText("tbody a", name)
		}
		wantLittleMemory(t, pid)
	})
	b.t = t
	b.wantQuietConsole()
}

func wantLittleMemory(t *testing.T, pid int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		t.Fatal(err)
	}
	peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	if t.Logf("the server has held %d kB", peak); peak > 150_000 {
		t.Error("that is too much")
	}
}

func TestTopInATerminal(t *testing.T) {
	m := newMachine(t)
	m.submit("resnet50", "--nodes", "2", "--gpus", "2", "--", "sleep", "600")
	m.submit("bert-large", "--gpus", "4", "--", "true")
	socket := filepath.Join(t.TempDir(), "tmux")
	tmux := func(args ...string) string {
		return m.Must("tmux", append([]string{"-u", "-S", socket}, args...)...)
	}
	tmux("new-session", "-d", "-x", "130", "-y", "16", m.StintPath()+" top")
	t.Cleanup(func() { tmux("kill-server") })
	// The device that reports no use shows a dash, and not 0%.
	want := regexp.MustCompile(`(?s)resnet50 +running +4/4 +worker-0.* \d\d% +[▁-█]{2,} .* 3 +- +- +55.7 GiB / 80.0 GiB.*bert-large +queued +0/4`)
	m.Eventually(func() error {
		if screen := tmux("capture-pane", "-p"); !want.MatchString(screen) {
			return fmt.Errorf("the screen does not match %s:\n%s", want, screen)
		}
		return nil
	})
}
