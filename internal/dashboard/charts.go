package dashboard

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

// chart is a picture and, separately, its labels, so that no user's text is inside the SVG.
type chart struct {
	Title string `json:"title"`
	// Across says what the horizontal axis counts.
	Across string `json:"across"`
	SVG    string `json:"svg"`
	Span   span   `json:"span"`
	Lines  []line `json:"lines"`
	// percent fixes the range from 0 to 100, and fromZero only its start.
	percent, fromZero bool
}

// span places the horizontal axis: the values From and To lie at the fractions Left and Right of the picture's width.
type span struct {
	Left  float64 `json:"left"`
	Right float64 `json:"right"`
	From  float64 `json:"from"`
	To    float64 `json:"to"`
}

type line struct {
	Name   string    `json:"name"`
	Latest string    `json:"latest"`
	X      []float64 `json:"x"`
	Y      []float64 `json:"y"`
}

const (
	mostCurves = 12
	// mostChartLines is also the number of colours.
	mostChartLines = 8
)

func (c *chart) add(name string, x, y float64) {
	i := slices.IndexFunc(c.Lines, func(l line) bool { return l.Name == name })
	if i < 0 {
		i = len(c.Lines)
		if i == mostChartLines {
			return
		}
		c.Lines = append(c.Lines, line{Name: name})
	}
	l := &c.Lines[i]
	l.X = append(l.X, x)
	l.Y = append(l.Y, y)
	l.Latest = present.Number(y)
	if c.fromZero {
		l.Latest = strconv.FormatFloat(y, 'f', 2, 64)
	}
}

func (c *chart) addCurve(name string, points []job.Point) {
	for _, p := range points {
		c.add(name, p.Step, p.Value)
	}
}

func charts(r *http.Request, j *stint.Job) (any, error) {
	build := jobCharts
	if j.Seen().Sweep != nil {
		build = sweepCharts
	}
	all, err := build(r, j)
	if err != nil && !errors.Is(err, job.ErrUnsupported) {
		return nil, err
	}
	drawn := []*chart{}
	for _, c := range all {
		if len(c.Lines) == 0 {
			continue
		}
		if err := c.draw(); err != nil {
			return nil, err
		}
		drawn = append(drawn, c)
	}
	return drawn, nil
}

func jobCharts(r *http.Request, j *stint.Job) ([]*chart, error) {
	telemetry, err := j.Telemetry(r.Context())
	curves := map[string]*chart{}
	for _, t := range telemetry {
		for name, points := range t.Curves {
			if curves[name] == nil {
				curves[name] = &chart{Title: name, Across: "step"}
			}
			curves[name].addCurve(t.Replica, points)
		}
	}
	var all []*chart
	for _, name := range slices.Sorted(maps.Keys(curves)) {
		// The step is the horizontal axis already.
		if name != "step" && name != "epoch" && len(all) < mostCurves {
			all = append(all, curves[name])
		}
	}
	return append(all, usageCharts(telemetry, j.Seen())...), err
}

func usageCharts(telemetry []job.Telemetry, status job.Status) []*chart {
	const across = "minutes since the start"
	gpu := &chart{Title: "GPU use (%)", Across: across, percent: true}
	gpuMemory := &chart{Title: "GPU memory (GiB)", Across: across, fromZero: true}
	cpu := &chart{Title: "CPU (cores)", Across: across, fromZero: true}
	memory := &chart{Title: "Memory (GiB)", Across: across, fromZero: true}
	start := status.CreatedAt
	if status.StartedAt != nil {
		start = *status.StartedAt
	}
	for _, t := range telemetry {
		for _, u := range t.Usage {
			at := u.Time.Sub(start).Minutes()
			if u.CPUs != nil {
				cpu.add(t.Replica, at, *u.CPUs)
			}
			if u.MemoryBytes != nil {
				memory.add(t.Replica, at, float64(*u.MemoryBytes)/float64(job.GiB))
			}
			for _, g := range u.GPUs {
				name := t.Replica + " GPU " + present.Shorten(g.ID, 12)
				if g.Percent != nil {
					gpu.add(name, at, *g.Percent)
				}
				if g.MemoryBytes != nil {
					gpuMemory.add(name, at, float64(*g.MemoryBytes)/float64(job.GiB))
				}
			}
		}
	}
	return []*chart{gpu, gpuMemory, cpu, memory}
}

// sweepCharts compares the best trials' curves.
func sweepCharts(r *http.Request, j *stint.Job) ([]*chart, error) {
	ranked, err := compare(r, j, new(j.Seen()))
	if err != nil || len(ranked.Metrics) == 0 {
		return nil, err
	}
	trials, err := j.Trials(r.Context())
	if err != nil {
		return nil, err
	}
	first := cmp.Or(ranked.Metric, ranked.Metrics[0])
	all := []*chart{{Title: first, Across: "step"}}
	for _, name := range ranked.Metrics {
		if name != first && name != "step" && name != "epoch" && len(all) < 4 {
			all = append(all, &chart{Title: name, Across: "step"})
		}
	}
	for _, best := range ranked.Trials[:min(len(ranked.Trials), mostChartLines)] {
		_, i, _ := job.SplitTrialID(best.ID)
		if i >= len(trials) || best.StartedAt == nil {
			continue
		}
		telemetry, err := trials[i].Telemetry(r.Context())
		if err != nil {
			return nil, err
		}
		for _, c := range all {
			if k := slices.IndexFunc(telemetry, func(t job.Telemetry) bool { return len(t.Curves[c.Title]) > 0 }); k >= 0 {
				c.addCurve(trialLabel(i, best.Params), telemetry[k].Curves[c.Title])
			}
		}
	}
	return all, nil
}

func trialLabel(trial int, params map[string]string) string {
	label := "#" + strconv.Itoa(trial)
	for _, key := range slices.Sorted(maps.Keys(params)) {
		label += " " + key + "=" + params[key]
	}
	return present.Shorten(label, 40) + ":"
}
