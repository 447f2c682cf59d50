package parts

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/stintml/stint/internal/base/meter"
)

// strict has the rules of Cloudflare R2, from developers.cloudflare.com/r2/objects/multipart-objects:
// at most 10,000 parts, and all but the last of one size.
type strict struct {
	parts   sync.Map
	stored  []byte
	aborted bool
}

func (s *strict) PutWhole(_ context.Context, content Source) (err error) {
	s.stored, err = io.ReadAll(NewBody(content))
	return err
}

func (s *strict) Start(context.Context) error { return nil }

func (s *strict) Send(_ context.Context, number int32, content Source) (string, error) {
	if number > 10_000 {
		return "", errors.New("InvalidArgument")
	}
	data, err := io.ReadAll(NewBody(content))
	s.parts.Store(number, data)
	return "", err
}

func (s *strict) Complete(_ context.Context, parts []Part) error {
	size := 0
	for i, part := range parts {
		stored, _ := s.parts.Load(part.Number)
		data := stored.([]byte)
		if i == 0 {
			size = len(data)
		}
		if len(data) > size || len(data) < size && i < len(parts)-1 {
			return errors.New("InvalidPart: All non-trailing parts must have the same length")
		}
		s.stored = append(s.stored, data...)
	}
	return nil
}

func (s *strict) Abort(context.Context) error {
	s.aborted = true
	return nil
}

func TestPartsAreEqualAndFew(t *testing.T) {
	const partSize = 4
	data := bytes.Repeat([]byte("1234567"), 30_000)
	for name, c := range map[string]struct {
		content io.Reader
		want    []byte
	}{
		"a stream of thousands of parts": {bytes.NewBuffer(data[:39_999]), data[:39_999]},
		"a stream that needs larger":     {Expected{bytes.NewBuffer(data), int64(len(data) * 2 / 3)}, data},
		"a file that needs larger":       {io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), data},
	} {
		var object strict
		if err := Put(t.Context(), &object, c.content, partSize, nil); err != nil || !bytes.Equal(object.stored, c.want) {
			t.Errorf("%s: %d of %d bytes are stored: %v", name, len(object.stored), len(c.want), err)
		}
	}
	var object strict
	if err := Put(t.Context(), &object, bytes.NewBuffer(data), partSize, nil); err == nil || !strings.Contains(err.Error(), "10000 parts") || !object.aborted {
		t.Errorf("a stream that outgrows its parts gave %v", err)
	}
}

// together answers no part until several are on their way.
type together struct {
	strict
	sending sync.WaitGroup
}

func (o *together) Send(ctx context.Context, number int32, content Source) (string, error) {
	if number <= parallel {
		o.sending.Done()
		o.sending.Wait()
	}
	return o.strict.Send(ctx, number, content)
}

func TestAStreamSendsSeveralPartsAtOnceAndCountsThem(t *testing.T) {
	data := bytes.Repeat([]byte("1234567"), 10)
	var object together
	object.sending.Add(parallel)
	var done, total int64
	uploads := meter.New(func(_ string, d, t int64) { done, total = d, t })
	err := Put(t.Context(), &object, Expected{bytes.NewBuffer(data), 500}, 8, uploads)
	if err != nil || !bytes.Equal(object.stored, data) || done != 70 || total != 70 {
		t.Errorf("stored %q, and reported %d of %d: %v", object.stored, done, total, err)
	}
}
