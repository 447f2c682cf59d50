package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/stintml/stint/internal/storage"
)

// opSteps takes the stages of [storage.RunSteps] as JSON in its body, and answers with their results.
const opSteps operation = "steps"

// RunSteps has the other end call [storage.RunSteps]. It is not a method,
// because only a caller that brought its own agent knows that the other end can.
func RunSteps(ctx context.Context, c *Client, stages ...[]storage.Step) (done [][]storage.StepResult, err error) {
	body, err := json.Marshal(stages)
	if err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	if _, err := c.do(ctx, request{Op: opSteps}, bytes.NewReader(body), &encoded, nil); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(encoded.Bytes(), &done); err != nil {
		return nil, err
	}
	sameLength := func(results []storage.StepResult, steps []storage.Step) bool { return len(results) == len(steps) }
	if !slices.EqualFunc(done, stages, sameLength) {
		return nil, fmt.Errorf("the other end did not answer each step of %d stages", len(stages))
	}
	return done, nil
}

func serveSteps(ctx context.Context, m Local, body io.Reader, output io.Writer) error {
	var stages [][]storage.Step
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&stages); err != nil {
		return fmt.Errorf("reading the steps: %w", err)
	}
	done, err := storage.RunSteps(ctx, m, stages...)
	if err != nil {
		return err
	}
	return json.NewEncoder(output).Encode(done)
}
