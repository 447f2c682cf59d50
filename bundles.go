package stint

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/snapshot"
	"github.com/stintml/stint/job"
)

// shipment is the parts of a job that travel in stacks: its inputs, its snapshot, the project around that, and last its repository.
type shipment struct {
	to    snapshot.Destination
	parts []part
}

type part struct {
	// place is a key of [job.Code.Stacks].
	place string
	stack *snapshot.Stack
}

func newShipment(at place, d driver.Driver) *shipment {
	s := &shipment{to: snapshot.Destination{Name: fmt.Sprintf("%q %q", at.target, at.namespace)}}
	if keeper, ok := d.(driver.LayerKeeper); ok {
		s.to.LayersFrom = keeper.LayersFrom()
	}
	return s
}

// stacker is a snapshot or a repository.
type stacker interface {
	Stack(context.Context, snapshot.Destination) (*snapshot.Stack, error)
}

func (s *shipment) add(ctx context.Context, place string, content stacker) error {
	to := s.to
	// An input is the same wherever it goes. A folder is not, as the job's own and as the project around a subfolder.
	if isInput := place != archive.Self && filepath.IsLocal(place); !isInput {
		to.Name += place
	}
	stack, err := content.Stack(ctx, to)
	s.parts = append(s.parts, part{place, stack})
	return err
}

// addTo returns a copy of the request that has the parts' bundles.
func (s *shipment) addTo(original *driver.Request) *driver.Request {
	req := *original
	req.Bundles = slices.Clone(req.Bundles)
	// Times travel apart from the content, so that a touch does not send that again.
	times := archive.Timetable{}
	var repository []driver.Bundle
	for _, p := range s.parts {
		bundles := p.stack.Bundles
		if bundles[0].Keep {
			bundles = addStack(&req.Code, p)
		} else if len(p.stack.Times) > 0 {
			times[p.place] = p.stack.Times
		}
		if p.place == job.RepositoryPlace {
			repository = bundles
		} else {
			req.Bundles = append(req.Bundles, bundles...)
		}
	}
	if len(times) > 0 {
		bundle := timesBundle(times)
		req.Code.Times = bundle.Digest
		req.Bundles = append(req.Bundles, bundle)
	}
	// The repository comes last, since a target that is short of room may leave it out.
	req.Bundles = append(req.Bundles, repository...)
	return &req
}

// addStack names the bundles of a part that later jobs can build on, and returns them.
func addStack(code *job.Code, p part) []driver.Bundle {
	bundles := slices.Clone(p.stack.Bundles)
	var stack job.Stack
	for _, bundle := range bundles {
		stack.Bundles = append(stack.Bundles, bundle.Digest)
	}
	if len(p.stack.Times) > 0 {
		times := timesBundle(archive.Timetable{p.place: p.stack.Times})
		times.Keep = true
		stack.Times = times.Digest
		bundles = append(bundles, times)
	}
	if code.Stacks == nil {
		code.Stacks = map[string]job.Stack{}
	}
	code.Stacks[p.place] = stack
	return bundles
}

func timesBundle(table archive.Timetable) driver.Bundle {
	bundle := driver.Bundle{Digest: table.Digest(), Pack: table.Pack}
	for _, times := range table {
		bundle.Size += int64(len(times))
	}
	return bundle
}

// send submits the request with the parts' bundles. If the target has lost some that they build on, it does without those.
func (s *shipment) send(ctx context.Context, req *driver.Request, submit func(*driver.Request) (*Job, error)) (*Job, error) {
	// A prune that is under way may take more of them each time.
	const tries = 4
	for try := 1; ; try++ {
		whole := s.addTo(req)
		// The driver may change its spec.
		whole.Spec = overlay(job.Spec{}, req.Spec)
		j, err := submit(whole)
		missing, lost := errors.AsType[*driver.MissingBundles](err)
		if !lost || try == tries {
			s.remember(err)
			return j, err
		}
		for _, p := range s.parts {
			if err := p.stack.Without(ctx, missing.Digests); err != nil {
				return nil, err
			}
		}
	}
}

// remember notes what the target has after a submit. One that failed may have got as far as the upload,
// but that chance is not worth forgetting a stack that the target is known to have.
func (s *shipment) remember(failure error) {
	for _, p := range s.parts {
		if failure == nil || p.stack.IsFirst() {
			p.stack.Remember()
		}
	}
}
