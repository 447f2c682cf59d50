package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/mirror"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// A backend that syncs the checkpoint folder fills it only when a machine starts, and does not say when its uploads
// have arrived. So before another attempt on the same machines, the replicas hand each other their changes through the bucket.

// exchangesCheckpoints gives the same answer in every replica, since each waits for all the others.
func (at *attempt) exchangesCheckpoints() bool {
	a := at.agent
	return a.syncsCheckpoints() && a.inGang() && at.number > 1
}

// exchangeCheckpoints brings every replica's changes into this one's folder.
func (at *attempt) exchangeCheckpoints(ctx context.Context) error {
	a := at.agent
	if err := at.offerCheckpoints(ctx); err != nil {
		return fmt.Errorf("handing them to the other nodes: %w", err)
	}
	var offers []*jobdir.CheckpointCopy
	// A replica that fails ends the attempt, and with it this wait.
	err := backoff.Poll(ctx, tick/5, 5*time.Second, func() (done bool, err error) {
		offers, err = jobdir.Reader{Store: a.mirror}.CheckpointOffers(ctx, a.jobID, at.number)
		return len(offers) >= a.initialRanks(), err
	})
	if err != nil {
		return err
	}
	return a.takeCheckpoints(ctx, offers)
}

// offerCheckpoints uploads the files that this replica has changed, and lists those that it has deleted.
func (at *attempt) offerCheckpoints(ctx context.Context) error {
	a := at.agent
	files, shared, err := a.scanSyncedCheckpoints(ctx)
	if err != nil {
		return err
	}
	deleted := absentFrom(files, shared)
	before := shared.ByPath()
	changed := slices.DeleteFunc(files, func(file jobdir.File) bool { return isIn(before, file) })
	dir := jobdir.CheckpointOfferDir(a.jobID, at.number, a.slot.Name())
	sent, err := mirror.Upload(ctx, a.checkpointDir, changed, a.mirror, dir)
	if err != nil {
		return err
	}
	offer := jobdir.CheckpointCopy{Version: jobdir.Version, Replica: a.slot.Name(), Writer: at.number, Files: sent, Dropped: deleted}
	return jobdir.WriteJSON(ctx, a.mirror, dir+".json", offer)
}

// takeCheckpoints applies the offers to the folder. Of two files of one name the newer wins, and any file wins over a deletion.
func (a *agent) takeCheckpoints(ctx context.Context, offers []*jobdir.CheckpointCopy) error {
	files, err := a.scanCheckpoints(ctx)
	if err != nil {
		return err
	}
	here := files.ByPath()
	wanted := jobdir.MergeCheckpoints(offers).ByPath()
	for _, offer := range offers {
		for _, file := range offer.Dropped {
			_, rewritten := wanted[file.Path]
			_, present := here[file.Path]
			if rewritten || !present {
				continue
			}
			if err := removeWithEmptyParents(a.checkpointDir, file.Path, "."); err != nil {
				return err
			}
			delete(here, file.Path)
		}
	}
	maps.DeleteFunc(wanted, func(_ string, file jobdir.File) bool { return isIn(here, file) })
	return mirror.Fetch(ctx, a.mirror, slices.Collect(maps.Values(wanted)), a.checkpointDir)
}

// endCheckpointExchange is called once all the replicas are ready. Until then one of them may lack this one's
// changes, and the next attempt would have to offer them again.
func (at *attempt) endCheckpointExchange(ctx context.Context) error {
	if !at.exchangesCheckpoints() {
		return nil
	}
	a := at.agent
	if err := a.rememberCheckpoints(ctx); err != nil {
		return fmt.Errorf("listing the checkpoints: %w", err)
	}
	at.background.Go(func() {
		_ = a.mirror.Remove(at.open, jobdir.CheckpointOfferDir(a.jobID, at.number, a.slot.Name())) // anything left is deleted with the job
	})
	return nil
}

// absentFrom returns the files of before whose paths are not in now.
func absentFrom(now, before jobdir.Files) jobdir.Files {
	present := now.ByPath()
	return slices.DeleteFunc(slices.Clone(before), func(file jobdir.File) bool {
		_, ok := present[file.Path]
		return ok
	})
}
