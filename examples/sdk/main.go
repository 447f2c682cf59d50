// This program runs the train.py in the current folder through the SDK. It needs stint installed, for the agent.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/stintml/stint"
	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/job"
)

func main() {
	if err := train(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context) error {
	client, err := stint.New(stint.Options{Backends: all.Backends()})
	if err != nil {
		return err
	}
	defer client.Close()

	spec := job.Spec{Name: "from-go", Command: job.Args("python3", "train.py")}
	j, err := client.Submit(ctx, spec, stint.SubmitOptions{Attached: true})
	if err != nil {
		return err
	}
	if err := j.Logs(ctx, os.Stdout, stint.LogOptions{Follow: true}); err != nil {
		return err
	}
	status, err := j.Wait(ctx)
	if err != nil {
		return err
	}
	if status.State != job.Succeeded {
		return fmt.Errorf("%s %s: %s", j.ID(), status.State, status.Message)
	}
	_, err = j.Pull(ctx, "results", stint.PullOptions{})
	return err
}
