package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/stintml/stint/job"
)

// Serve answers a [Client] about the folder root until its input or ctx ends.
func Serve(ctx context.Context, root string, input io.Reader, output io.Writer) error {
	if _, err := io.WriteString(output, "\n"+greeting+version+"\n"); err != nil {
		return err
	}
	Widen(input, output)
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
	f := newFramer(stream)
	kind, data, err := f.read()
	if err != nil || kind != frameRequest {
		return
	}
	req, err := parseRequest(data)
	if err != nil {
		_ = f.SendJSON(frameEnd, outcomeOf(0, err))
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
	_ = f.SendJSON(frameEnd, outcomeOf(answer(ctx, m, req, body, f)))
}

func parseRequest(data []byte) (req request, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&req); err != nil {
		return req, tooOld(err.Error())
	}
	return req, nil
}

func tooOld(what string) error {
	return job.Errorf(job.ErrUnsupported, "the stint-agent at the other end is too old for this request (%s): use the release of stint that started the job", what)
}

func answer(ctx context.Context, m Local, req request, body io.Reader, f *framer) (exitCode int, err error) {
	name := string(req.Name)
	output := f.Writer(frameData)
	switch req.Op {
	case opOpen:
		return 0, sendFile(ctx, m, req, f)
	case opCopy:
		return 0, sendCopies(ctx, m, req, body, f.stream)
	case opCommit:
		return 0, commit(ctx, m, req)
	case opChanges:
		return 0, sendChanges(ctx, m, req, f)
	case opPut:
		return 0, m.PutMode(ctx, name, &receipts{body: body, to: f}, req.Mode)
	case opWriteAt:
		return 0, m.WriteAt(ctx, name, req.Offset, &receipts{body: body, to: f}, req.Mode)
	case opCreate:
		data, err := io.ReadAll(body)
		if err != nil {
			return 0, err
		}
		return 0, m.Create(ctx, name, data)
	case opSteps:
		return 0, serveSteps(ctx, m, body, output)
	case opRemove:
		return 0, m.Remove(ctx, name)
	case opRename:
		return 0, m.Rename(ctx, name, string(req.To))
	case opRun:
		return m.Run(ctx, Command{Argv: convert[string](req.Args), Inherit: convert[string](req.Inherit), Env: convert[string](req.Env),
			Stdin: body, Stdout: output, Stderr: f.Writer(frameStderr)})
	}
	value, err := lookUp(ctx, m, req)
	if err != nil {
		return 0, err
	}
	return 0, json.NewEncoder(output).Encode(value)
}

// lookUp answers the requests whose answer is a value.
func lookUp(ctx context.Context, m Local, req request) (any, error) {
	switch req.Op {
	case opStat:
		e, err := m.Stat(ctx, string(req.Name))
		return entryOf(e), err
	case opList:
		listed, err := m.List(ctx, string(req.Name))
		entries := make([]entry, len(listed))
		for i, e := range listed {
			entries[i] = entryOf(e)
		}
		return entries, err
	case opChildren:
		names, err := m.Children(ctx, string(req.Name))
		return convert[exact](names), err
	case opReadGlob:
		found, err := m.ReadGlob(ctx, convert[string](req.Args)...)
		files := make([]smallFile, 0, len(found))
		for name, data := range found {
			files = append(files, smallFile{exact(name), data})
		}
		return files, err
	}
	return nil, tooOld("unknown operation " + string(req.Op))
}

func sendFile(ctx context.Context, m Local, req request, f *framer) error {
	content, err := m.Open(ctx, string(req.Name), req.Offset)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := f.Send(frameReady, nil); err != nil {
		return err
	}
	_, err = io.Copy(f.Writer(frameData), content)
	return err
}

func sendChanges(ctx context.Context, m Local, req request, f *framer) error {
	// A busy log changes thousands of times a second.
	const pause = 10 * time.Millisecond
	changes, err := m.Changes(ctx, string(req.Name))
	if err != nil {
		return err
	}
	for {
		if err := f.Send(frameReady, nil); err != nil {
			return err
		}
		time.Sleep(pause)
		select {
		case <-changes:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
