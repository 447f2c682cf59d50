package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

func (a *app) queuesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "queues",
		Short: "Show the queues: what runs, what waits, quota and use",
		Args:  noArgs,
		RunE: a.withClient(func(ctx context.Context, client *stint.Client) error {
			queues, err := client.Queues(ctx)
			if err != nil {
				return err
			}
			return a.print(queues, func() error {
				table := a.table("QUEUE", "SHARE", "RUNNING", "WAITING", "USED/QUOTA", "NOTE")
				for _, q := range queues {
					table.Add(q.Name, q.Share, strconv.Itoa(q.Running), strconv.Itoa(q.Waiting), quotaCell(q.Quotas), q.Note)
				}
				return table.Write(a.stdout)
			})
		}),
	}
}

func quotaCell(quotas []job.Quota) string {
	var texts []string
	for _, q := range quotas {
		format := present.Number
		if q.Resource == "memory" {
			format = func(bytes float64) string { return strings.ReplaceAll(present.Size(int64(bytes)), " ", "") }
		}
		text := q.Resource + " " + format(q.Used)
		if q.Limit != nil {
			text += "/" + format(*q.Limit)
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, ", ")
}
