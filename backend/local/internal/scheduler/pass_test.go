package scheduler

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/machine"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

// BenchmarkPass times the worst pass: slots are free and the GPUs are not, so every waiting job is looked at.
func BenchmarkPass(b *testing.B) {
	for _, waiting := range []int{1000, 10_000} {
		b.Run(strconv.Itoa(waiting), func(b *testing.B) {
			const gpus = 4
			ctx := b.Context()
			folder := jobdb.Folder(b.TempDir())
			if err := jobdb.Create(ctx, folder); err != nil {
				b.Fatal(err)
			}
			db, err := jobdb.OpenForScheduler(ctx, folder)
			if err != nil {
				b.Fatal(err)
			}
			defer db.Close()
			err = db.Update(ctx, func(tx *jobdb.Tx) error {
				for i := range waiting + gpus {
					j := &jobdb.JobRecord{Status: job.Status{ID: fmt.Sprint("job", i), State: job.Queued, Priority: i % 3, Share: fmt.Sprint("share", i%5)}}
					j.Demand.Replicas = []jobdb.ReplicaDemand{{Name: "main-0", GPUs: policy.Want{Count: 1, From: policy.FirstDevices(gpus)}}}
					tx.Insert(j)
					tx.SetPlan(&plan.Plan{Spec: job.Spec{ID: j.ID}})
				}
				tx.SetMachine(machine.Machine{Settings: machine.Settings{Slots: 16, GPUs: new(gpus), Preemption: true}})
				return nil
			})
			if err != nil {
				b.Fatal(err)
			}
			s := &scheduler{DB: db}
			pass := func() {
				err := s.Update(ctx, func(tx *jobdb.Tx) error {
					active, _ := s.decide(ctx, tx)
					if len(active) != gpus {
						b.Fatalf("%d jobs run, want %d", len(active), gpus)
					}
					return nil
				})
				if err != nil {
					b.Fatal(err)
				}
			}
			for pass(); b.Loop(); {
				pass()
			}
		})
	}
}
