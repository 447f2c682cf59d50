// Package mlflow registers a job's result as a model version, through MLflow's REST API.
package mlflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/job"
)

const (
	defaultExperiment = "stint"
	// artifactFolder holds the model among the run's artifacts.
	artifactFolder = "model"
	proxiedScheme  = "mlflow-artifacts"
)

// Version is a model version to make.
type Version struct {
	// Model is the registered model's name. It is created if need be.
	Model string
	// Files, named from Dir, are what it consists of.
	Dir   string
	Files []string
	// WorkDir is the job's working directory, from which its variables name files.
	WorkDir string
	// Job gives the tags, times, parameters and metrics of the run that the version belongs to.
	Job *job.Status
	// Copy saves Files at a folder or URI, where the server does not take artifacts itself.
	Copy func(ctx context.Context, destination string) error
}

type tag struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

type object = map[string]any

// Register makes a run that holds the files, and a model version of them.
func (c *Client) Register(ctx context.Context, v Version) (*job.ModelVersion, error) {
	if err := c.connect(v.WorkDir); err != nil {
		return nil, err
	}
	defer c.http.CloseIdleConnections()
	experiment, err := c.experiment(ctx)
	if err != nil {
		return nil, err
	}
	tags := tagsOf(v.Job)
	var created struct {
		Run struct {
			Info struct {
				ID          string `json:"run_id"`
				ArtifactURI string `json:"artifact_uri"`
			}
		}
	}
	started := cmp.Or(v.Job.StartedAt, new(time.Now()))
	err = c.post(ctx, "runs/create", object{
		"experiment_id": experiment, "run_name": cmp.Or(v.Job.Name, v.Job.ID), "start_time": started.UnixMilli(), "tags": tags,
	}, &created)
	if err != nil {
		return nil, err
	}
	run := created.Run.Info
	// MLflow refuses some names of metrics and parameters. That must not prevent the model's registration.
	_ = c.post(ctx, "runs/log-batch", batchOf(run.ID, v.Job), nil)

	version, err := c.version(ctx, v, run.ID, strings.TrimSuffix(run.ArtifactURI, "/")+"/"+artifactFolder, tags)
	status := "FINISHED"
	if err != nil {
		status = "FAILED"
	}
	_ = c.post(ctx, "runs/update", object{"run_id": run.ID, "status": status, "end_time": time.Now().UnixMilli()}, nil)
	return version, err
}

func (c *Client) version(ctx context.Context, v Version, runID, source string, tags []tag) (*job.ModelVersion, error) {
	if err := c.upload(ctx, v, source); err != nil {
		return nil, fmt.Errorf("uploading the model: %w", err)
	}
	if err := c.post(ctx, "registered-models/create", object{"name": v.Model}, nil); err != nil && !hasCode(err, codeExists) {
		return nil, err
	}
	number, err := c.createVersion(ctx, runID, object{"name": v.Model, "source": source, "run_id": runID, "tags": tags})
	if err != nil {
		return nil, err
	}
	return &job.ModelVersion{Name: v.Model, Version: number, URL: c.base + "/#/models/" + url.PathEscape(v.Model) + "/versions/" + number}, nil
}

// createVersion makes one version at most. A request that failed may have been carried out, so a retry first looks for the run's version.
func (c *Client) createVersion(ctx context.Context, runID string, request object) (number string, err error) {
	type version struct{ Version string }
	tried := false
	err = c.retry(ctx, func() error {
		var reply struct {
			Found   []version `json:"model_versions"`
			Created version   `json:"model_version"`
		}
		if tried {
			search := api + "model-versions/search?filter=" + url.QueryEscape("run_id='"+runID+"'")
			if err := c.callOnce(ctx, http.MethodGet, search, nil, &reply); err != nil {
				return err
			} else if len(reply.Found) > 0 {
				number = reply.Found[0].Version
				return nil
			}
		}
		tried = true
		err := c.postOnce(ctx, "model-versions/create", request, &reply)
		number = reply.Created.Version
		return err
	})
	return number, err
}

func (c *Client) experiment(ctx context.Context) (string, error) {
	if id := c.env["MLFLOW_EXPERIMENT_ID"]; id != "" {
		return id, nil
	}
	name := cmp.Or(c.env["MLFLOW_EXPERIMENT_NAME"], defaultExperiment)
	var found struct {
		ID         string `json:"experiment_id"`
		Experiment struct {
			ID string `json:"experiment_id"`
		}
	}
	find := func() error {
		return c.call(ctx, http.MethodGet, api+"experiments/get-by-name?experiment_name="+url.QueryEscape(name), nil, &found)
	}
	err := find()
	if hasCode(err, codeMissing) {
		// Another trial of a sweep may get there first.
		if err = c.post(ctx, "experiments/create", object{"name": name}, &found); hasCode(err, codeExists) {
			err = find()
		}
	}
	return cmp.Or(found.ID, found.Experiment.ID), err
}

func (c *Client) upload(ctx context.Context, v Version, source string) error {
	location, err := url.Parse(source)
	switch {
	case err != nil:
		return err
	case location.Scheme == "file":
		return v.Copy(ctx, location.Path)
	case location.Scheme != proxiedScheme:
		return v.Copy(ctx, source)
	}
	for _, name := range v.Files {
		file, err := os.Open(filepath.Join(v.Dir, name))
		if err != nil {
			return err
		}
		target := url.URL{Path: path.Join("/api/2.0/mlflow-artifacts/artifacts", location.Path, name)}
		if err := errors.Join(c.put(ctx, target.EscapedPath(), file), file.Close()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func tagsOf(s *job.Status) []tag {
	tags := []tag{{"stint.job_id", s.ID}, {"stint.job_name", s.Name}, {"stint.target", s.Target}}
	if s.Code != nil && s.Code.Commit != "" {
		tags = append(tags, tag{"mlflow.source.git.commit", s.Code.Commit}, tag{"stint.git_dirty", fmt.Sprint(s.Code.Dirty)})
	}
	return slices.DeleteFunc(tags, func(t tag) bool { return t.Value == "" })
}

func batchOf(runID string, s *job.Status) object {
	metrics := []object{}
	params := []tag{}
	for _, name := range slices.Sorted(maps.Keys(s.Metrics)) {
		key := strings.ReplaceAll(name, "@", "_at_")
		metrics = append(metrics, object{"key": key, "value": s.Metrics[name], "timestamp": time.Now().UnixMilli(), "step": 0})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Params)) {
		params = append(params, tag{name, s.Params[name]})
	}
	return object{"run_id": runID, "metrics": metrics, "params": params}
}
