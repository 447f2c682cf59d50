//go:build e2e

package frameworks

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRuntimeStarters(t *testing.T) {
	t.Parallel()
	for template, want := range map[string]string{
		"basic": "Hello from job job", "script": "weight=3.00", "shell": "sum=55", "module": "weight=3.00", "function": "weight=3.00",
	} {
		t.Run(template, func(t *testing.T) { newProject(t).runTemplate(template).exits(0).prints(want) })
	}
}

func TestFunctionArguments(t *testing.T) {
	p := newProject(t)
	p.write("lib/helper.py", "SUFFIX = '!'")
	p.write("lib/train.py", `
from __future__ import annotations
from helper import SUFFIX
def fit(data, lr: float, tag, epochs=1, warm: bool = False, top: int | None = None, **rest):
    print(repr((data, lr, tag, epochs, warm, top, rest)), SUFFIX)
`)
	call := []string{"run", "--", "lib/train.py:fit"}
	p.stint(append(call, "a b", "--lr=1e-5", "--tag", "010", "--epochs", "-3", "--warm", "--top", "2", "--drop-out", "no")...).
		exits(0).prints(`('a b', 1e-05, '010', -3, True, 2, {'drop_out': 'no'}) !`)
	p.stint(append(call, "d", "--lr", "fast", "--tag", "t")...).exits(2).prints("lr takes a value of type float, not 'fast'")
	p.stint(call...).exits(2).prints("missing a required argument")
	p.stint("run", "--", "lib/train.py:fat").exits(127).prints("has no function fat")
}

func TestNotebook(t *testing.T) {
	p := newProject(t)
	p.runTemplate("notebook", "--conda", conda("notebook")).exits(0).prints("weight=3.00")
	if copy := p.result("train.out.ipynb"); !strings.Contains(copy, `weight=3.00`) || !strings.Contains(copy, "lr = 0.1") || strings.Contains(copy, "keyboard") {
		t.Errorf("the executed copy is:\n%s", copy)
	}
}

func TestFailedNotebookComesBack(t *testing.T) {
	p := newProject(t)
	cell := func(tags, source string) string {
		return `{"cell_type": "code", "execution_count": null, "outputs": [], "metadata": {"tags": [` + tags + `]}, "source": "` + source + `"}`
	}
	p.write("work/bad.ipynb", "\ufeff"+`{"nbformat": 4, "nbformat_minor": 4, "metadata": {"kernelspec": {"name": "my-laptop", "display_name": "x", "language": "python"}}, "cells": [`+
		cell(`"parameters"`, `version = '1'\nsize = 1`)+","+cell("", `print(repr(version), size + 1, note)`)+","+cell("", "1 / 0")+","+cell("", "print('late' * 2)")+"]}")
	p.run("--conda", conda("notebook"), "--keep", "*.pt", "--", "work/bad.ipynb", "--version", "3.10", "--size", "41", "--note", "'); exit() #").
		exits(1).prints("'3.10' 42 '); exit() #", "ZeroDivisionError").omits("latelate")
	if copy := p.result("work/bad.out.ipynb"); !strings.Contains(copy, "ZeroDivisionError") {
		t.Errorf("the executed copy is:\n%s", copy)
	}
}

func TestSetupAndEntrypoint(t *testing.T) {
	p := newProject(t)
	p.write("show.py", "import os, sys, mine\nprint(sys.prefix.endswith('venv'), repr(os.environ['LINES']), os.environ['WRAPPED'], mine.VALUE)")
	p.run("--setup", "python3 -m venv --without-pip venv && source venv/bin/activate", "--setup", "echo 'VALUE = 7' > mine.py; export LINES='a\nb'",
		"--entrypoint", "env WRAPPED=yes", "--", "show.py").exits(0).prints(`True 'a\nb' yes 7`)
	p.stint("run", "--setup", "echo broken; exit 9", "--", "echo", "started").exits(9).prints("broken", "setup").omits("started\n")
}

func TestCondaByName(t *testing.T) {
	p := newProject(t)
	root := t.TempDir()
	if err := os.Mkdir(filepath.Join(root, "envs"), 0o755); err != nil {
		t.Fatal(err)
	}
	p.env = append(p.env, "MAMBA_ROOT_PREFIX="+root, "HOME="+t.TempDir())
	p.exec("micromamba", "create", "--yes", "--quiet", "--offline", "--name", "by-name").exits(0)
	p.run("--conda", "by-name", "--", "sh", "-c", "echo $CONDA_PREFIX").exits(0).prints(filepath.Join(root, "envs", "by-name"))
	p.stint("run", "--conda", "other", "--", "true").exits(127).prints(`no conda environment "other"`, "by-name")
}

func TestCondaFromFileIsMadeOnce(t *testing.T) {
	p := slowProject(t)
	p.runTemplate("conda", "--nodes", "2").exits(0).prints("[worker-0] weight=3.00", "[worker-1] weight=3.00")
	if log := p.stint("logs", jobID).stdout; strings.Count(log, "making a conda environment") != 1 {
		t.Errorf("two nodes did not share one environment:\n%s", log)
	}
	p.stint("run", "-f", "job.yaml").exits(0).prints("weight=3.00").omits("making a conda environment")
}
