package dashboard

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-analyze/charts/chartdraw"
	"github.com/go-analyze/charts/chartdraw/drawing"
)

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
