package jobfile

import (
	"errors"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func TestAnotherToolsFileIsNamed(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"task.yaml", "resources:\n  accelerators: A100:8\nsetup: pip install .\nrun: python train.py", "is a SkyPilot task"},
		{"pipeline.yaml", "name: both\n---\nname: train\nrun: python train.py\n---\nrun: python eval.py", "is a SkyPilot task"},
		{"train.dstack.yml", "type: task\ncommands: [python train.py]\nresources: {gpu: 24GB}", "is a dstack task"},
		{"environment.yml", "name: ml\nchannels: [conda-forge]\ndependencies: [python=3.12]", "--conda "},
		{"compose.yaml", "version: '3.8'\nservices: {train: {image: a}}", "is a Docker Compose file"},
		{"default.yaml", "compute_environment: LOCAL_MACHINE\nnum_processes: 2", "accelerate launch --config_file"},
		{"ds.json", `{"zero_optimization": {"stage": 2}}`, "is a DeepSpeed config"},
		{"config.yaml", "defaults:\n  - model: resnet\n  - _self_\nlr: 0.1", "is a Hydra config"},
		{"sweep.yaml", "program: train.py\nmethod: grid\nparameters: {lr: {values: [1]}}\ncommand: [a]", "is a Weights & Biases sweep"},
		{"ci.yml", "on: push\njobs: {}", "is a GitHub Actions workflow"},
		{"resnet.yaml", "name: r50\noptimizer: adam\nbatch_size: 32\nepochs: 90", "is another program's config"},
		{"train.py", "import torch\n\ndef main():\n    x = {1: 2}\n", "stint run -- python "},
		{"train", "#!/usr/bin/env python3\nprint(1)", "is a Python script"},
		{"run.sh", "cd src\npython train.py", "stint run -- bash "},
		{"a.ipynb", `{"cells": [], "nbformat": 4}`, "is a notebook"},
		{"requirements-dev.txt", "torch==2.9\n", "--deps "},
		{"Dockerfile", "FROM python:3.12\nRUN true", "--image"},
		{"ray.yaml", "apiVersion: v1\nkind: ConfigMap\n---\napiVersion: ray.io/v1\nkind: RayJob", "ray.yaml:5: this is a Kubernetes RayJob"},
		{"set.yaml", "apiVersion: jobset.x-k8s.io/v1alpha2\nkind: JobSet", "JobSet, which stint does not run: use --nodes"},
		// These are job files with a mistake.
		{"job.yaml", "image: a\nrun: python train.py", `unknown field "run"`},
		{"job.yaml", "command: a\ndefaults: {}\nfoo: 1\nbar: 2\nbaz: 3", `unknown field "defaults"`},
		{"job.yaml", "comand: a\ngpus: 1\nmemory: 1Gi\ncpus: 2", `unknown field "comand"`},
	} {
		_, _, err := Load(write(t, t.TempDir(), c.name, c.text), Options{})
		if !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
}

func TestAWorkloadMayComeWithAJob(t *testing.T) {
	spec, err := loadText("apiVersion: apps/v1\nkind: Deployment\n---\napiVersion: kubeflow.org/v1\nkind: PyTorchJob")
	if err != nil || spec.Native == nil {
		t.Errorf("got %+v, %v", spec, err)
	}
}
