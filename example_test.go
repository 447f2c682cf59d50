package stint_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/local"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// Submit a job, follow its output and learn how it ended.
func Example() {
	ctx := context.Background()
	// all.Backends() gives every backend. One alone makes a smaller program.
	client, err := stint.New(stint.Options{Backends: []driver.Backend{local.Backend()}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	j, err := client.Submit(ctx, job.Spec{Command: job.Script("echo loss=0.25; exit 3"), NoWorkdir: true}, stint.SubmitOptions{})
	if err != nil {
		log.Fatal(err)
	}
	if err := j.Logs(ctx, os.Stdout, stint.LogOptions{Follow: true}); err != nil {
		log.Fatal(err)
	}
	status, err := j.Wait(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.State, status.ExitStatus(), status.Metrics)
	// Output:
	// loss=0.25
	// failed 3 map[loss:0.25]
}

// Start from a job file, and change it as flags would.
func ExampleClient_LoadSpec() {
	client, err := stint.New(stint.Options{Backends: []driver.Backend{local.Backend()}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	spec, err := client.LoadSpec("examples/quickstart/job.yaml")
	if err != nil {
		log.Fatal(err)
	}
	spec.Retries = 3
	if _, err := client.DryRun(context.Background(), spec, stint.SubmitOptions{NoDefaults: true}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(spec.Name, spec.Command.Args[:2])
	// Output: quickstart [python3 train.py]
}

// Run a sweep, and look at each trial's results.
func ExampleJob_Trials() {
	ctx := context.Background()
	client, err := stint.New(stint.Options{Backends: []driver.Backend{local.Backend()}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	sweep, err := client.Submit(ctx, job.Spec{
		Command:   job.Args("touch", "model-{{lr}}.pt"),
		Sweep:     &job.Sweep{Grid: []job.Axis{{Key: "lr", Values: []string{"1e-3", "1e-4"}}}},
		NoWorkdir: true,
	}, stint.SubmitOptions{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := sweep.Wait(ctx); err != nil {
		log.Fatal(err)
	}
	trials, err := sweep.Trials(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, trial := range trials {
		files, err := trial.Files(ctx, stint.PullOptions{})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(trial.Seen().Params, files[0].Path)
	}
	// Output:
	// map[lr:1e-3] model-1e-3.pt
	// map[lr:1e-4] model-1e-4.pt
}
