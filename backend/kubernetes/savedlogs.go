package kubernetes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/view"
	"github.com/stintml/stint/internal/base/parallel"
)

// savedLogsDir is the folder on this machine for the logs of a job with no agent.
func (c *cluster) savedLogsDir(v *view.Job) string {
	return filepath.Join(c.target.StateDir, "logs", v.Namespace, v.Name+"-"+string(v.UID))
}

// saveLogs copies the logs of a job with no agent to this machine, since suspending the job deletes its pods.
// A failure is reported, but must not keep the user from stopping the job.
func (c *cluster) saveLogs(ctx context.Context, v *view.Job) {
	pods := v.Where((*view.Pod).Started)
	if v.Record != nil || len(pods) == 0 {
		return
	}
	dir := c.savedLogsDir(v)
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = parallel.Each(ctx, pods, func(ctx context.Context, pod *view.Pod) error {
			// A pod that is made again after a hold may have the same name.
			name := pod.Replica + "." + pod.CreationTimestamp.UTC().Format("20060102T150405Z") + ".log"
			return c.saveLog(ctx, pod, filepath.Join(dir, name))
		})
	}
	const why = "%s has no agent, so its controller deletes the running pods; "
	if err != nil {
		c.target.Notify(fmt.Sprintf(why+"their logs could not be saved: %v", v.ID(), err))
		return
	}
	c.target.Notify(fmt.Sprintf(why+"their logs so far are saved in %s", v.ID(), dir))
}

func (c *cluster) saveLog(ctx context.Context, pod *view.Pod, name string) (err error) {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	defer func() { err = errors.Join(err, w.Flush(), file.Close()) }()
	for line, err := range c.api.LogLines(ctx, pod.Pod, kube.LogOptions{}) {
		if err != nil {
			return err
		}
		if _, err := w.WriteString(line.Text); err != nil {
			return err
		}
	}
	return nil
}
