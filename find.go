package stint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/job"
)

// Find returns the job that ref names: an ID, a name (the newest job of that
// name) or a unique prefix of an ID. Any of them followed by .N names a trial.
// Where it had several jobs to choose from, [Options.Notify] is told which it took.
//
// Unless a target was chosen with [Client.On], it looks on the default target,
// on this machine, and wherever a job of that ID or name was submitted from here.
func (c *Client) Find(ctx context.Context, ref string) (*Job, error) {
	return c.find(ctx, ref, false)
}

// FindOnly is [Client.Find] for a caller about to stop or delete the job: a name
// that several jobs bear gives [job.ErrAmbiguous].
func (c *Client) FindOnly(ctx context.Context, ref string) (*Job, error) {
	return c.find(ctx, ref, true)
}

func (c *Client) find(ctx context.Context, ref string, only bool) (*Job, error) {
	if ref == "" {
		return nil, job.Errorf(job.ErrInvalid, "an empty text names no job: give an ID or a name")
	}
	parent, trial, isTrial := job.SplitTrialID(ref)
	s := search{shared: c.shared, ref: ref, only: only, failed: map[place]error{}}
	if hint, ok := c.recall(parent); ok && cmp.Or(c.chosen.target, hint.Target) == hint.Target {
		if j := s.byID(ctx, []place{{hint.Target, cmp.Or(c.chosen.namespace, hint.Namespace)}}); j != nil {
			return c.unlessRepeated(ctx, &s, j)
		}
		if err := s.failure(); err != nil {
			return nil, err
		}
	}
	places := c.placesToLook()
	if j := s.byID(ctx, places); j != nil {
		return c.unlessRepeated(ctx, &s, j)
	}
	if c.chosen == (place{}) {
		places = c.addRecalled(places, ref)
	}
	if j, err := s.byNameOrPrefix(ctx, places); j != nil || err != nil {
		return j, err
	}
	if err := s.failure(); err != nil {
		return nil, err
	}
	if isTrial {
		sweep, err := c.find(ctx, parent, only)
		switch {
		case errors.Is(err, job.ErrAmbiguous):
			return nil, err
		case err != nil:
		case sweep.seen.Sweep == nil:
			return nil, job.Errorf(job.ErrNotFound, "no trial %s: %s is not a sweep", ref, sweep.ID())
		case trial >= sweep.seen.Sweep.Total:
			return nil, job.Errorf(job.ErrNotFound, "no trial %s: the last of sweep %s is %s", ref, sweep.ID(), job.TrialID(sweep.ID(), sweep.seen.Sweep.Total-1))
		case sweep.ID() != parent:
			return c.On(sweep.at.target, sweep.at.namespace).find(ctx, job.TrialID(sweep.ID(), trial), only)
		}
	}
	return nil, job.Errorf(job.ErrNotFound, "no job %q on %s: `stint ls` shows the jobs, and --on looks elsewhere", ref, c.place().target)
}

// placesToLook returns where to look, with this machine first since that costs no request.
func (c *Client) placesToLook() []place {
	var places []place
	if c.chosen == (place{}) {
		for _, name := range slices.Sorted(maps.Keys(c.config.Targets)) {
			if d, err := c.driver(place{target: name}); err == nil && d.Capabilities().Has(driver.SameMachine) {
				places = append(places, place{target: name})
			}
		}
	}
	if !slices.Contains(places, c.place()) {
		places = append(places, c.place())
	}
	return places
}

// search looks for one job in several places. A place that fails is not asked again.
type search struct {
	*shared
	ref    string
	only   bool
	failed map[place]error
}

func (s *search) failure() error {
	byText := func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) }
	return errors.Join(slices.SortedFunc(maps.Values(s.failed), byText)...)
}

func (s *search) byID(ctx context.Context, places []place) *Job {
	for _, at := range places {
		d, err := s.driver(at)
		if err == nil && mayBeID(s.ref, s.backend(at.target), d.Capabilities()) {
			var status *job.Status
			if status, err = d.Get(ctx, s.ref); err == nil {
				j := s.newJob(at, d, status)
				j.seenInFull = true
				return j
			}
		}
		if err != nil && !errors.Is(err, job.ErrNotFound) {
			s.failed[at] = err
		}
	}
	return nil
}

// unlessRepeated returns j, which was found by its ID, after looking for that ID elsewhere.
func (c *Client) unlessRepeated(ctx context.Context, s *search, j *Job) (*Job, error) {
	// Only an ID that a user chose can be in use on another target too.
	id, _, _ := job.SplitTrialID(j.ID())
	if c.chosen != (place{}) || naming.IsRandomID(id) {
		return j, nil
	}
	// For a job on this machine no remote target is asked. A job submitted there from here would have been found first.
	isLocal := j.driver.Capabilities().Has(driver.SameMachine)
	elsewhere := slices.DeleteFunc(c.placesToLook(), func(at place) bool {
		d, err := c.driver(at)
		if err != nil || at.target == j.at.target {
			return true
		}
		return isLocal && !d.Capabilities().Has(driver.SameMachine)
	})
	other := s.byID(ctx, elsewhere)
	switch {
	case other == nil, isSameJob(j, other):
	case s.only:
		return nil, job.Errorf(job.ErrAmbiguous, "%s is the ID of a job on %s and of one on %s: choose with --on", s.ref, j.at.target, other.at.target)
	default:
		s.reportChoice([]*Job{j, other})
	}
	return j, nil
}

// reportChoice tells the user that the first of found is taken, if they could have meant another.
func (s *search) reportChoice(found []*Job) {
	if len(found) > 1 {
		s.notifyf("%q names several jobs: taking %s; there is also %s", s.ref, describeChoices(found[:1]), describeChoices(found[1:]))
	}
	if err := s.failure(); err != nil {
		s.notifyf("taking %s for %q, though not every target could be searched: %v", describeChoices(found[:1]), s.ref, err)
	}
}

// mayBeID reports whether ref could be the ID of a job on a target. Jobs that other tools submitted have IDs of other forms.
func mayBeID(ref string, backend driver.Backend, capabilities driver.Capabilities) bool {
	switch {
	case job.ValidID(ref):
		return true
	case strings.Trim(ref, "abcdefghijklmnopqrstuvwxyz0123456789-./") != "" || strings.Contains(ref, ".."):
		return false
	case capabilities.Has(driver.Namespaces):
		return true
	}
	return backend.IDPrefix != "" && strings.HasPrefix(ref, backend.IDPrefix) && !strings.Contains(ref, "/")
}

func (s *search) byNameOrPrefix(ctx context.Context, places []place) (*Job, error) {
	// One more than is listed in the error, to tell whether there are more.
	const limit = 6
	if found := s.list(ctx, places, job.Filter{Name: s.ref, Limit: limit}); len(found) > 0 {
		if len(found) > 1 && s.only {
			return nil, ambiguous(fmt.Sprintf("several jobs are named %q", s.ref), found)
		}
		if err := s.failure(); err != nil && s.only {
			return nil, fmt.Errorf("cannot tell whether %q names one job only, so give its ID: %w", s.ref, err)
		}
		s.reportChoice(found)
		return found[0], nil
	}
	if !job.ValidID(strings.TrimSuffix(s.ref, "-")) {
		return nil, nil
	}
	found := s.list(ctx, places, job.Filter{IDPrefix: s.ref, Limit: limit})
	switch len(found) {
	case 0:
		return nil, nil
	case 1:
		s.reportChoice(found)
		return found[0], nil
	default:
		return nil, ambiguous(fmt.Sprintf("several IDs begin with %q", s.ref), found)
	}
}

func (s *search) list(ctx context.Context, places []place, filter job.Filter) []*Job {
	var found []*Job
	for _, at := range places {
		if s.failed[at] != nil {
			continue
		}
		jobs, err := s.jobsAt(ctx, at, filter)
		if err != nil {
			s.failed[at] = err
		}
		for _, j := range jobs {
			// Targets that share a namespace or a storage all list a job. With a storage, only one of them can act on it.
			if i := slices.IndexFunc(found, func(other *Job) bool { return isSameJob(j, other) }); i < 0 {
				found = append(found, j)
			} else if found[i].seen.Unconfirmed != nil && j.seen.Unconfirmed == nil {
				found[i] = j
			}
		}
	}
	slices.SortStableFunc(found, func(a, b *Job) int { return b.seen.CreatedAt.Compare(a.seen.CreatedAt) })
	return found
}

func isSameJob(a, b *Job) bool { return a.ID() == b.ID() && a.seen.CreatedAt.Equal(b.seen.CreatedAt) }

func ambiguous(problem string, found []*Job) error {
	return job.Errorf(job.ErrAmbiguous, "%s, so give an ID: %s", problem, describeChoices(found))
}

// describeChoices lists a few jobs in order, among them the first of every target.
func describeChoices(found []*Job) string {
	const shown = 4
	var choices []string
	listed := map[string]bool{}
	for i, j := range found {
		if i < shown || !listed[j.at.target] {
			choices = append(choices, fmt.Sprintf("%s on %s (%s)", j.ID(), j.at.target, j.seen.State))
			listed[j.at.target] = true
		}
	}
	if len(choices) < len(found) {
		choices = append(choices, "and more")
	}
	return strings.Join(choices, ", ")
}

// submission records where a remote job was sent, so that its ID needs no --on.
// It is only a hint: the backend is the record.
type submission struct {
	Version   int    `json:"version"`
	Target    string `json:"target"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

const submissionVersion = 1

func (s *shared) submittedDir() string { return filepath.Join(s.paths.StateDir, "submitted") }

func (s *shared) remember(status job.Status) error {
	data, err := json.Marshal(submission{submissionVersion, status.Target, status.Namespace, status.Name})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.submittedDir(), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.submittedDir(), filepath.Base(status.ID)), data, 0o600)
}

func (s *shared) forget(id string) {
	// A hint that stays behind only costs a look in the wrong place.
	_ = os.Remove(filepath.Join(s.submittedDir(), filepath.Base(id)))
}

func (s *shared) recall(id string) (submission, bool) {
	var hint submission
	data, err := os.ReadFile(filepath.Join(s.submittedDir(), filepath.Base(id)))
	if err != nil || json.Unmarshal(data, &hint) != nil || hint.Version != submissionVersion {
		return hint, false
	}
	_, known := s.config.Targets[hint.Target]
	return hint, known
}

// addRecalled adds the places of the jobs submitted from here that ref may name.
func (s *shared) addRecalled(places []place, ref string) []place {
	entries, _ := os.ReadDir(s.submittedDir()) // there is none before the first remote job
	for _, entry := range entries {
		hint, ok := s.recall(entry.Name())
		at := place{hint.Target, hint.Namespace}
		matches := hint.Name == ref || strings.HasPrefix(entry.Name(), ref)
		if ok && matches && !slices.Contains(places, at) {
			places = append(places, at)
		}
	}
	return places
}
