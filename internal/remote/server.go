package remote

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// Serve answers a [Client] about the folder root until its input or ctx ends.
func Serve(ctx context.Context, root string, input io.Reader, output io.Writer) error {
	if _, err := io.WriteString(output, "\n"+greeting+version+"\n"); err != nil {
		return err
	}
	// Closing a session waits for its read, which standard input cannot interrupt.
	requests, feed := io.Pipe()
	go func() {
		_, err := io.Copy(feed, input)
		feed.CloseWithError(err)
	}()
	config := muxConfig()
	config.EnableKeepAlive = false // the client's laptop may sleep
	session, err := yamux.Server(duplex{requests, output, requests.Close}, config)
	if err != nil {
		return err
	}
	var handlers sync.WaitGroup
	defer handlers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { session.Close() })
	for {
		stream, err := session.AcceptStream()
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		handlers.Go(func() { serveStream(ctx, NewLocal(root), stream) })
	}
}

func serveStream(ctx context.Context, m Local, stream *yamux.Stream) {
	defer stream.Close()
	f := &framer{stream: stream}
	var req request
	if kind, data, err := f.read(); err != nil || kind != frameRequest || decode(data, &req) != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, feed := io.Pipe()
	defer body.Close()
	go func() {
		for {
			kind, data, err := f.read()
			switch {
			case err != nil:
				feed.CloseWithError(err)
				cancel()
				_ = stream.SetWriteDeadline(time.Now())
				return
			case kind == frameData:
				_, _ = feed.Write(data) // the request may have ended without it
			case kind == frameEnd:
				feed.Close()
			}
		}
	}()
	_ = f.writeValue(frameEnd, outcomeOf(answer(ctx, m, req, body, f)))
}

func answer(ctx context.Context, m Local, req request, body io.Reader, f *framer) (exitCode int, err error) {
	output := frameWriter{f, frameData}
	reply := func(value any, err error) (int, error) {
		if err != nil {
			return 0, err
		}
		return 0, gob.NewEncoder(output).Encode(value)
	}
	switch req.Op {
	case opStat:
		return reply(m.Stat(ctx, req.Name))
	case opList:
		return reply(m.List(ctx, req.Name))
	case opChildren:
		return reply(m.Children(ctx, req.Name))
	case opReadGlob:
		return reply(m.ReadGlob(ctx, req.Args...))
	case opOpen:
		return 0, sendFile(ctx, m, req, f)
	case opChanges:
		return 0, sendChanges(ctx, m, req, f)
	case opPut:
		return 0, m.PutMode(ctx, req.Name, body, req.Mode)
	case opWriteAt:
		return 0, m.WriteAt(ctx, req.Name, req.Offset, body, req.Mode)
	case opCreate:
		data, err := io.ReadAll(body)
		if err != nil {
			return 0, err
		}
		return 0, m.Create(ctx, req.Name, data)
	case opRemove:
		return 0, m.Remove(ctx, req.Name)
	case opRename:
		return 0, m.Rename(ctx, req.Name, req.To)
	case opCopy:
		return 0, m.Copy(ctx, req.Name, req.To)
	case opRun:
		return m.Run(ctx, Command{Argv: req.Args, Inherit: req.Inherit, Env: req.Env,
			Stdin: body, Stdout: output, Stderr: frameWriter{f, frameStderr}})
	}
	return 0, fmt.Errorf("this stint-agent does not know request %d: upgrade it", req.Op)
}

func sendFile(ctx context.Context, m Local, req request, f *framer) error {
	content, err := m.Open(ctx, req.Name, req.Offset)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := f.write(frameReady, nil); err != nil {
		return err
	}
	_, err = io.Copy(frameWriter{f, frameData}, content)
	return err
}

func sendChanges(ctx context.Context, m Local, req request, f *framer) error {
	// A busy log changes thousands of times a second.
	const pause = 10 * time.Millisecond
	changes, err := m.Changes(ctx, req.Name)
	for err == nil {
		if err = f.write(frameReady, nil); err != nil {
			break
		}
		time.Sleep(pause)
		select {
		case <-changes:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}
