package dashboard

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/go-analyze/charts/chartdraw"
	"github.com/go-analyze/charts/chartdraw/drawing"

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
	start := *cmp.Or(status.StartedAt, &status.CreatedAt)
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
	status, statuses, err := j.Describe(r.Context())
	if err != nil {
		return nil, err
	}
	ranked := compare(r, status, statuses)
	if len(ranked.Metrics) == 0 {
		return nil, nil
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

// lineColours read well on light and dark alike. The legend's, in style.css, are the same.
var lineColours = [mostChartLines]string{"3b82f6", "f97316", "10b981", "a855f7", "ef4444", "06b6d4", "ca8a04", "ec4899"}

// draw fills in SVG and Span.
func (c *chart) draw() error {
	grey := drawing.Color{R: 128, G: 136, B: 150, A: 255}
	invisible := drawing.Color{R: 255, G: 255, B: 255}
	axis := chartdraw.Style{StrokeColor: invisible, FontStyle: chartdraw.FontStyle{FontColor: grey, FontSize: 9}}
	grid := chartdraw.Style{StrokeColor: grey.WithAlpha(50), StrokeWidth: 1}
	picture := chartdraw.Chart{
		Width: 440, Height: 210,
		Background: chartdraw.Style{FillColor: invisible, StrokeColor: invisible, Padding: chartdraw.NewBox(10, 12, 12, 4)},
		Canvas:     chartdraw.Style{FillColor: invisible, StrokeColor: invisible},
	}
	var xs, ys []float64
	for i, l := range c.Lines {
		style := chartdraw.Style{StrokeColor: drawing.ColorFromHex(lineColours[i]), StrokeWidth: 1.8}
		if len(l.X) == 1 {
			style.DotColor = style.StrokeColor
			style.DotWidth = 3
		}
		picture.Series = append(picture.Series, chartdraw.ContinuousSeries{XValues: l.X, YValues: l.Y, Style: style})
		xs = append(xs, l.X...)
		ys = append(ys, l.Y...)
	}
	if c.percent {
		ys = append(ys, 0, 100)
	} else if c.fromZero {
		ys = append(ys, 0)
	}
	picture.XAxis = chartdraw.XAxis{Style: axis, Ticks: ticks(slices.Min(xs), slices.Max(xs)), GridMajorStyle: chartdraw.Hidden(), GridMinorStyle: chartdraw.Hidden()}
	picture.YAxis = chartdraw.YAxis{Style: axis, Ticks: ticks(slices.Min(ys), slices.Max(ys)), GridMajorStyle: grid, GridMinorStyle: grid}
	for _, tick := range picture.YAxis.Ticks {
		picture.YAxis.GridLines = append(picture.YAxis.GridLines, chartdraw.GridLine{Value: tick.Value, Style: grid})
	}
	picture.YAxisSecondary.Style = chartdraw.Hidden()
	picture.Elements = []chartdraw.Renderable{func(_ chartdraw.Renderer, canvas chartdraw.Box, _ chartdraw.Style) {
		width := float64(picture.Width)
		across := picture.XAxis.Ticks
		c.Span = span{Left: float64(canvas.Left) / width, Right: float64(canvas.Right) / width, From: across[0].Value, To: across[len(across)-1].Value}
	}}
	var svg strings.Builder
	err := picture.Render(chartdraw.SVG, &svg)
	c.SVG = svg.String()
	return err
}

// ticks returns a few round numbers that cover a range.
func ticks(low, high float64) []chartdraw.Tick {
	// A diverged loss can be as large as a float gets.
	low = min(max(low, -1e300), 1e300)
	high = max(min(high, 1e300), -1e300)
	if size := max(math.Abs(low), math.Abs(high)); high-low <= size*1e-4 || size < 1e-300 {
		high = low + max(size/10, 1e-3)
	}
	rough := (high - low) / 4
	step := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, factor := range []float64{1, 2, 2.5, 5, 10} {
		if step*factor >= rough {
			step *= factor
			break
		}
	}
	var all []chartdraw.Tick
	for n := math.Floor(low / step); len(all) < 10; n++ {
		all = append(all, chartdraw.Tick{Value: n * step, Label: strconv.FormatFloat(n*step+0, 'g', 6, 64)})
		if len(all) >= 2 && n*step >= high-step*1e-9 {
			break
		}
	}
	return all
}
