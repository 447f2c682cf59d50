package ledger

import (
	"cmp"
	"slices"

	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const isLive = "state IN ('queued', 'running')"

func (e *Entry) isLive() bool { return e.State == job.Queued || e.State == job.Running }

// mirror is the scheduler's copy of the queued and running entries. With it a
// pass reads only what commands have changed. It is dropped with any transaction that fails.
type mirror struct {
	byID    map[string]*Entry
	entries []*Entry
	plans   map[string]*plan.Plan
}

func bySeq(a, b *Entry) int { return cmp.Compare(a.seq, b.seq) }

// Live returns the entries that are queued or running, oldest first. The
// scheduler calls it before anything else in each transaction.
func (tx *Tx) Live() ([]*Entry, error) {
	m := tx.ledger.live
	if m == nil {
		entries, err := tx.load(isLive)
		slices.SortFunc(entries, bySeq)
		return entries, err
	}
	changed, err := tx.strings("SELECT id FROM changed")
	if err != nil {
		return nil, err
	}
	var fresh []*Entry
	if m.byID == nil {
		m.byID = map[string]*Entry{}
		m.plans = map[string]*plan.Plan{}
		fresh, err = tx.read(isLive)
	} else if len(changed) > 0 {
		fresh, err = tx.read("id IN (SELECT id FROM changed)")
	}
	if err != nil {
		return nil, err
	}
	for _, id := range changed {
		if stale := m.byID[id]; stale != nil {
			stale.State = job.Unknown
		}
	}
	m.entries = slices.DeleteFunc(m.entries, func(e *Entry) bool {
		if !e.isLive() {
			delete(m.byID, e.ID)
			delete(m.plans, e.ID)
		}
		return !e.isLive()
	})
	for _, e := range fresh {
		if e.isLive() {
			m.byID[e.ID], m.entries = e, append(m.entries, e)
		}
	}
	if len(fresh) > 0 {
		slices.SortFunc(m.entries, bySeq)
	}
	if len(changed) > 0 {
		err = tx.exec("DELETE FROM changed")
	}
	return m.entries, err
}

// LivePlans returns the plans of the jobs and sweeps that are queued or running.
func (tx *Tx) LivePlans() (plans []*plan.Plan, _ error) {
	texts, err := tx.strings("SELECT plan FROM plans WHERE id IN (SELECT id FROM jobs WHERE sweep = '' AND " + isLive + ")")
	for _, text := range texts {
		if p, err := plan.Decode([]byte(text)); err == nil {
			plans = append(plans, p)
		}
	}
	return plans, err
}

// PolicyState returns the machine, and its rules and the shares' use with no jobs yet.
func (tx *Tx) PolicyState() (machine.Machine, *policy.State, error) {
	m, err := tx.Machine()
	if err != nil {
		return m, nil, err
	}
	state := &policy.State{Config: m.Config(), Now: tx.Now, Usage: map[string]policy.Usage{}}
	return m, state, tx.fact("usage", &state.Usage)
}

// Enlist gives the policy those of the entries that run or are free to start.
func (tx *Tx) Enlist(state *policy.State, entries []*Entry) {
	state.Running = nil
	state.Waiting = make([]*policy.Job, 0, len(entries))
	var blockedSweep string
	for _, e := range entries {
		switch {
		case e.Sweep != nil:
			// A sweep comes just before its trials.
			if len(e.After) > 0 {
				blockedSweep = e.ID
			}
		case e.Run != nil:
			state.Running = append(state.Running, e.Running())
		case e.State == job.Queued && e.Stop == nil && len(e.After) == 0 && !e.NotBefore.After(tx.Now) && e.Job().Group != blockedSweep:
			state.Waiting = append(state.Waiting, e.Job())
		}
	}
}
