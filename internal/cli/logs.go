package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
)

func (a *app) logsCommand() *cobra.Command {
	var options stint.LogOptions
	var rank, tail int
	cmd := &cobra.Command{
		Use:   "logs JOB",
		Short: "Print a job's output",
		Long: `Print a job's output: byte for byte when it is one replica's, and with a [role-N]
prefix on each line when it is several. Every attempt is printed, in order, unless
--attempt or --tail narrows that.`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			changed := cmd.Flags().Changed
			switch {
			case a.wantsData():
				return usagef("logs prints the job's own bytes, so it has no -o %s", a.format)
			case changed("rank") && changed("replica"):
				return usagef("--rank and --replica both choose a replica: give one")
			case changed("attempt") && options.Attempt < 1:
				return usagef("--attempt counts from 1")
			case changed("rank"):
				options.Replica = strconv.Itoa(rank)
			}
			if tail >= 0 {
				options.Tail = &tail
			}
			return nil
		},
	}
	a.onJob(cmd, func(ctx context.Context, j *stint.Job) error { return j.Logs(ctx, a.jobOutput(), options) })
	flags := cmd.Flags()
	flags.BoolVarP(&options.Follow, "follow", "f", false, "wait for the job to start, and go on until it has ended")
	flags.IntVar(&rank, "rank", 0, "only the replica of this `rank`")
	flags.StringVar(&options.Replica, "replica", "", "only the replica of this `name`")
	flags.IntVar(&options.Attempt, "attempt", 0, "only the attempt of this `number`")
	flags.IntVar(&tail, "tail", -1, "start this `number` of lines from the end of each replica's log")
	sinceFlag(flags, &options.Since, "only what was written since this `age` or time")
	flags.BoolVar(&options.Timestamps, "timestamps", false, "put the time before each line")
	return cmd
}
