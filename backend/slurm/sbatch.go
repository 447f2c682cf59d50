package slurm

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// dependencies returns the option that names the jobs still to be waited for, since Slurm may have forgotten
// the others. If one of them did not succeed, it returns the job's ending instead.
func (s *submission) dependencies(ctx context.Context) (options []string, skipped *slurmjob.Ending, err error) {
	var waitFor []string
	for _, id := range s.spec.After {
		// Another cluster's number for a job would name some other job here.
		_, other, err := s.Confirmed(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		switch {
		case other.State == job.Succeeded:
		case other.State.Final():
			return nil, skippedAfter(other), nil
		case other.BackendID == "":
			return nil, nil, job.Errorf(job.ErrState, "%s is still being submitted: try again in a moment", id)
		default:
			waitFor = append(waitFor, other.BackendID)
		}
	}
	if len(waitFor) > 0 {
		options = []string{"--dependency=" + withOwnDependency(s.spec, "afterok:"+strings.Join(waitFor, ":"))}
	}
	return options, nil, nil
}

// sbatch leaves exactly one job in Slurm, whatever replies are lost, and returns its number.
func (s *submission) sbatch(ctx context.Context, options []string) (string, error) {
	tries := 0
	submitted := ""
	slurmID, err := ssh.Call(ctx, s.store, func(login *ssh.Login) (_ string, err error) {
		tries++
		if submitted == "" && tries > 1 {
			submitted, err = s.findSubmitted(ctx, login)
		}
		if submitted == "" && err == nil {
			submitted, err = s.sbatchOnce(ctx, login, options)
		}
		if err != nil {
			return "", err
		}
		return slurmjob.Claim(ctx, login, s.spec.ID, submitted)
	})
	// After a lost reply Slurm may have copies of the job. One that is not cancelled here exits as it starts.
	switch {
	case errors.Is(err, job.ErrUnavailable), err != nil && ctx.Err() != nil:
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
		defer cancel()
		_ = s.cancelCopies(ctx, s.spec.ID, "")
	case err != nil:
		err = withLine(s.spec, s.advise(ctx, s.spec, err))
	case tries > 1:
		_ = s.cancelCopies(ctx, s.spec.ID, slurmID)
	}
	return slurmID, err
}

func (s *submission) sbatchOnce(ctx context.Context, login *ssh.Login, options []string) (string, error) {
	argv := slices.Concat([]string{"sbatch", "--parsable"}, options, []string{slurmjob.File(s.spec.ID, slurmjob.ScriptFile), path.Join(login.Root, s.agent.Name)})
	if slices.ContainsFunc(s.script.components, func(c component) bool { return c.image != "" }) {
		mounts, err := s.mounts(login.Root)
		if err != nil {
			return "", err
		}
		argv = append(argv, mounts)
	}
	out, err := s.runOnce(ctx, login, argv, s.script.siteDefaults()...)
	if err != nil {
		return "", err
	}
	// A site's wrapper may print more.
	for _, line := range slices.Backward(strings.Split(out, "\n")) {
		if number, _, _ := strings.Cut(strings.TrimPrefix(line, "Submitted batch job "), ";"); isNumber(number) {
			return number, nil
		}
	}
	return "", job.Errorf(job.ErrUnavailable, "sbatch printed no job number: %q", out)
}

// mounts lists what the agent needs to see inside a Pyxis container.
func (s *submission) mounts(root string) (string, error) {
	paths := []string{root}
	if s.spec.InPlace {
		paths = append(paths, s.spec.Workdir)
	}
	if path.IsAbs(s.spec.Output) {
		paths = append(paths, s.spec.Output)
	}
	for _, input := range s.spec.Inputs {
		if input.Scheme() == "remote" {
			paths = append(paths, strings.TrimPrefix(input.Source, "remote:"))
		}
	}
	for i, p := range paths {
		if strings.ContainsAny(p, ",:") {
			return "", job.Errorf(job.ErrInvalid, "Pyxis cannot mount %q: choose a path with no comma or colon", p)
		}
		paths[i] = p + ":" + p
	}
	return strings.Join(paths, ","), nil
}

// findSubmitted looks for the job of an sbatch whose reply was lost.
func (s *submission) findSubmitted(ctx context.Context, login *ssh.Login) (string, error) {
	rows, err := s.listOwnJobsOnce(ctx, login)
	if err != nil {
		return "", err
	}
	// This is read second, since a job that has left the queue by now has written its number here.
	if bound, err := storage.ReadFile(ctx, login, slurmjob.File(s.spec.ID, slurmjob.IDFile)); !errors.Is(err, fs.ErrNotExist) {
		return strings.TrimSpace(string(bound)), err
	}
	for _, r := range rows {
		if r.parent == s.spec.ID && r.active() {
			return r.slurmID, nil
		}
	}
	return "", nil
}
