package control

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/wire"
)

type canned struct {
	io.Reader
	io.Writer
}

func (canned) Close() error { return nil }

func TestGreetingOfALoginShellIsNamed(t *testing.T) {
	err := Sync(t.Context(), canned{strings.NewReader("Welcome to the cluster\n"), io.Discard})
	if err == nil || !strings.Contains(err.Error(), "Welco") {
		t.Errorf("got %v", err)
	}
}

func TestLaterProtocolIsRefused(t *testing.T) {
	var request bytes.Buffer
	if err := wire.NewFramer(&request).SendJSON(frameRequest, Request{Version: 99, Verb: VerbSync}); err != nil {
		t.Fatal(err)
	}
	if _, err := dispatch(t.Context(), wire.NewFramer(&request), nil); err == nil || !strings.Contains(err.Error(), "not 99") {
		t.Errorf("got %v", err)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("q\x00\x00\x00\x02{}i\x00\x00\x00\x01xw\x00\x00\x00\x02{}d\x00\x00\x00\x00"))
	f.Add([]byte("o\x00\x00\x00\x01xr\x00\x00\x00\x0e{\"exitCode\":3}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var output bytes.Buffer
		_, _ = Exec(t.Context(), canned{bytes.NewReader(data), io.Discard}, nil, driver.Streams{Stdout: &output})
		handle := func(_ context.Context, _ Request, streams driver.Streams) (int, error) {
			n, err := io.Copy(io.Discard, streams.Stdin)
			return int(n), err
		}
		input, _ := dispatch(t.Context(), wire.NewFramer(canned{bytes.NewReader(data), io.Discard}), handle)
		if output.Len() > len(data) || input > len(data) {
			t.Errorf("%d bytes gave %d of output and %d of input", len(data), output.Len(), input)
		}
	})
}
