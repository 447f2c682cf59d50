package present

import (
	"fmt"
	"time"

	"github.com/stintml/stint/job"
)

// TimeSpent returns the header and rows of the table of where a job's time went. It has GPU-hours if the job has GPUs.
func TimeSpent(status *job.Status) (header []string, rows [][]string) {
	spent := status.TimeSpent
	if spent == nil {
		return nil, nil
	}
	header = []string{"On", "Time", "Share"}
	if status.GPUs > 0 {
		header = append(header, "GPU-hours")
	}
	add := func(name string, part job.TimePart) {
		share := ""
		if spent.Total.Seconds > 0 {
			share = fmt.Sprintf("%.0f%%", 100*part.Seconds/spent.Total.Seconds)
		}
		row := []string{name, Duration(time.Duration(part.Seconds * float64(time.Second))), share, gpuHours(part.GPUHours, spent.Total.GPUHours)}
		rows = append(rows, row[:len(header)])
	}
	add("waiting", spent.Waiting)
	add("setting up", spent.SettingUp)
	add("running", spent.Running)
	add("lost to restarts", spent.Lost)
	if spent.Unknown.Seconds > 0 {
		add("not known", spent.Unknown)
	}
	add("total", spent.Total)
	return header, rows
}

// gpuHours gives a short job more decimals, so that it does not seem to have used nothing.
func gpuHours(part, total float64) string {
	if total < 0.1 {
		return fmt.Sprintf("%.4f", part)
	}
	return fmt.Sprintf("%.2f", part)
}

// TimeSpentTitle returns the title of that table.
func TimeSpentTitle(status *job.Status) string {
	if status.Sweep != nil {
		return "Time spent, over all trials"
	}
	return "Time spent"
}
