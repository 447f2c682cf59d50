//go:build e2e && linux

package standin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	relayed       = "Received status from SageMaker: "
	runtimeReason = relayed + "MaxRuntimeExceeded"
	crashReason   = relayed + "InternalServerError: We encountered an internal error. Please try again."
	stopGrace     = 120 * time.Second
)

var (
	nonAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]`)
	trainingName    = regexp.MustCompile(`^[a-zA-Z0-9](-*[a-zA-Z0-9]){0,62}$`)
)

// createTrainingJob is what the stand-in acts on. The test with boto3 checks whole requests.
type createTrainingJob struct {
	TrainingJobName, RoleArn string
	AlgorithmSpecification   struct {
		TrainingImage                           string
		ContainerEntrypoint, ContainerArguments []string
		TrainingImageConfig                     struct{ TrainingRepositoryAccessMode string }
	}
	HyperParameters, Environment map[string]string
	InputDataConfig              []struct {
		ChannelName string
		DataSource  struct {
			S3DataSource         struct{ S3Uri, S3DataDistributionType string }
			FileSystemDataSource *struct{}
		}
	}
	OutputDataConfig  struct{ S3OutputPath string }
	CheckpointConfig  *struct{ S3Uri, LocalPath string }
	ResourceConfig    resourceConfig
	StoppingCondition struct{ MaxRuntimeInSeconds int }
	VpcConfig         *struct{}

	EnableManagedSpotTraining bool
}

type resourceConfig struct {
	InstanceType             string
	InstanceCount            int
	VolumeSizeInGB           int
	VolumeKmsKeyID           string
	KeepAlivePeriodInSeconds int
}

func (c *createTrainingJob) check() error {
	tooLong := func(word string) bool { return len(word) > 256 }
	switch a := c.AlgorithmSpecification; {
	case !trainingName.MatchString(c.TrainingJobName) || len(c.TrainingJobName) > 63:
		return errors.New("invalid TrainingJobName")
	case c.RoleArn != Role:
		return fmt.Errorf("could not assume role %s", c.RoleArn)
	case slices.ContainsFunc(a.ContainerEntrypoint, tooLong) || slices.ContainsFunc(a.ContainerArguments, tooLong):
		return errors.New("a member of ContainerEntrypoint or ContainerArguments is longer than 256")
	case c.ResourceConfig.InstanceCount < 1 || len(c.InputDataConfig) > 20 || c.OutputDataConfig.S3OutputPath == "":
		return errors.New("invalid ResourceConfig, InputDataConfig or OutputDataConfig")
	}
	return nil
}

// training is one SageMaker training job.
type training struct {
	*Service
	createTrainingJob
	name string
	job  *serviceJob
	// stopping asks the containers to end, and its cause is the reason. killed ends them.
	stopping, killed context.Context
	stop             func(reason string)
	kill             func()
}

func (s *Service) newTraining(name string, j *serviceJob) *training {
	t := &training{Service: s, name: name, job: j}
	var stop context.CancelCauseFunc
	t.stopping, stop = context.WithCancelCause(context.Background())
	t.stop = func(reason string) { stop(errors.New(reason)) }
	var kill context.CancelFunc
	t.killed, kill = context.WithCancel(context.Background())
	t.kill = func() {
		kill()
		t.stop(crashReason)
	}
	return t
}

// execute returns why the job failed, or "".
func (t *training) execute() (failure string) {
	defer t.kill()
	err := json.Unmarshal([]byte(t.job.Payload), &t.createTrainingJob)
	if err = cmp.Or(err, t.check(), t.checkInAccount()); err != nil {
		return relayed + "ValidationException: " + err.Error()
	}
	if t.options.Images[t.AlgorithmSpecification.TrainingImage] == "" {
		return relayed + "ClientError: API error (404): manifest for " + t.AlgorithmSpecification.TrainingImage + " not found"
	}
	defer os.RemoveAll(filepath.Join(t.dir, t.name))
	nodes := make([]*node, t.ResourceConfig.InstanceCount)
	for i := range nodes {
		nodes[i] = &node{index: i, host: "algo-" + strconv.Itoa(i+1), dir: filepath.Join(t.dir, t.name, strconv.Itoa(i))}
	}
	for _, n := range nodes {
		if err := t.layOut(n, nodes); err != nil {
			return relayed + "ClientError: Data download failed: " + err.Error()
		}
	}
	if t.stopping.Err() == nil {
		stopSyncing := t.keepSyncing(nodes)
		failure = t.train(nodes)
		stopSyncing()
	}
	if t.killed.Err() == nil {
		if err := t.upload(nodes); err != nil {
			return relayed + "ClientError: Artifact upload failed: " + err.Error()
		}
	}
	return failure
}

func (t *training) train(nodes []*node) (failure string) {
	t.mu.Lock()
	t.job.Status, t.job.StartedAt = "RUNNING", cmp.Or(t.job.StartedAt, now())
	limit := time.Duration(cmp.Or(t.StoppingCondition.MaxRuntimeInSeconds, 86400)) * time.Second
	reason := runtimeReason
	if batch := t.job.Timeout; batch != nil && time.Duration(batch.Seconds)*time.Second < limit {
		limit = time.Duration(batch.Seconds) * time.Second
		reason = "Job attempt duration exceeded timeout"
	}
	t.mu.Unlock()
	defer time.AfterFunc(limit, func() { t.stop(reason) }).Stop()

	// One container's failure is the job's, and nothing promises the others any warning.
	failed, fail := context.WithCancelCause(t.killed)
	defer fail(nil)
	var once sync.Once
	err := t.inNetwork(failed, nodes, func(n *node, code int) {
		if code != 0 && t.stopping.Err() == nil {
			once.Do(func() {
				text, _ := os.ReadFile(n.path("output/failure"))
				failure = fmt.Sprintf("%sAlgorithmError: %.1024s, exit code: %d", relayed, text, code)
				fail(nil)
			})
		}
	})
	switch {
	case err != nil:
		return relayed + "InternalServerError: " + err.Error()
	case failure == "" && t.stopping.Err() != nil:
		return context.Cause(t.stopping).Error()
	}
	return failure
}
