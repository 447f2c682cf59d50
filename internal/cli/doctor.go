package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stintml/stint"
	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/job"
)

type doctorOptions struct {
	probe       bool
	file, image string
	timeout     job.Duration
}

func (a *app) doctorCommand() *cobra.Command {
	o := doctorOptions{timeout: job.Duration(15 * time.Minute)}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a target's set-up, and say how to fix it",
		Long: `Check a target's credentials, rights, queue, storage, operators and GPUs, and say how to fix each problem.
--probe also runs a short real job, on two nodes where the target has them, and deletes it afterwards.`,
		Args: noArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !o.probe && slices.ContainsFunc([]string{"file", "image", "timeout"}, cmd.Flags().Changed) {
				return usagef("-f, --image and --timeout describe the job of --probe: add that")
			}
			return nil
		},
		RunE: a.withClient(func(ctx context.Context, client *stint.Client) error { return a.doctor(ctx, client, o) }),
	}
	cmd.Flags().BoolVar(&o.probe, "probe", false, "run a short job that checks the image, the storage and the network")
	cmd.Flags().StringVarP(&o.file, "file", "f", "", "the job `file` whose image, queue and size the probe takes")
	cmd.Flags().StringVar(&o.image, "image", "", "the `image` to probe")
	durationFlag(cmd.Flags(), &o.timeout, "timeout", "the `time` to give the probe, waiting included (default 15m)")
	return cmd
}

func (a *app) doctor(ctx context.Context, client *stint.Client, o doctorOptions) error {
	checks, err := client.Doctor(ctx)
	if err != nil {
		return err
	}
	isFailure := func(c job.Check) bool { return c.Level == job.CheckFailed }
	if o.probe && !slices.ContainsFunc(checks, isFailure) {
		probed, err := a.probe(ctx, client, o)
		if err != nil {
			return err
		}
		checks = append(checks, probed...)
	}
	colours := map[job.CheckLevel]present.Colour{job.CheckOK: present.Green, job.CheckWarning: present.Yellow, job.CheckFailed: present.Red}
	err = a.print(checks, func() error {
		for _, c := range checks {
			level := colours[c.Level].Paint(a.colour, string(c.Level)) + strings.Repeat(" ", max(9-len(c.Level), 1))
			a.printf("%s%s: %s\n", level, present.Safe(c.Name), present.SafeLines(c.Message))
			if c.Fix != "" {
				a.printf("         fix: %s\n", present.SafeLines(c.Fix))
			}
		}
		return nil
	})
	if err == nil && slices.ContainsFunc(checks, isFailure) {
		return exit(1)
	}
	return err
}

func (a *app) probe(ctx context.Context, client *stint.Client, o doctorOptions) ([]job.Check, error) {
	spec, target, err := loadSpec(client, o.file)
	if err != nil {
		return nil, err
	}
	if spec.Native != nil {
		return nil, usagef("--probe takes a stint job file, and %s is a backend's own: give its image with --image", o.file)
	}
	spec.Image = cmp.Or(o.image, spec.Image)
	a.sayf("running a probe job on %s", target.Name)
	ctx, cancel := context.WithTimeout(ctx, o.timeout.Std())
	defer cancel()
	return client.Probe(ctx, spec)
}
