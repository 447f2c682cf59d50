package scheduler

import (
	"context"
	"log"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/internal/notify"
	"github.com/stintml/stint/internal/plan"
)

// notify sends word of a job's end, once, and leaves a warning on the job if that fails.
func (s *scheduler) notify(ctx context.Context, n ledger.Notice) {
	s.spawn(func() func() {
		err := n.Err
		if err == nil {
			err = notify.Send(ctx, n.Notify, n.Private.Secrets[plan.WebhookSecret], n.Private.Environ, &n.Status)
		}
		return func() {
			if err != nil {
				s.warn(ctx, n.Status.ID, "the notification was not sent: "+err.Error())
			}
		}
	})
}

func (s *scheduler) warn(ctx context.Context, id, warning string) {
	err := s.Update(ctx, func(tx *ledger.Tx) error {
		if _, err := tx.Live(); err != nil {
			return err
		}
		e, err := tx.Get(id)
		if err != nil {
			return err
		}
		e.Warnings = append(e.Warnings, warning)
		return tx.Put(e)
	})
	if err != nil {
		log.Printf("job %s: %s (%v)", id, warning, err)
	}
}
