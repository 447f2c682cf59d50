package control

import (
	"context"
	"crypto/rand"
	"io"
	"testing"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/wire"
)

func TestAServerClosesOnlyOnceItsReplyIsTaken(t *testing.T) {
	address := Address{Root: t.TempDir(), Job: rand.Text()}
	server := Server{Handle: func(context.Context, Request, driver.Streams) (int, error) { return 6, nil }}
	if err := server.Listen(address); err != nil {
		t.Fatal(err)
	}
	conn, err := Dial(t.Context(), address)
	if err != nil {
		t.Fatal(err)
	}
	if err := wire.NewFramer(conn).SendJSON(frameRequest, Request{Version: version, Verb: VerbAttach}); err != nil {
		t.Fatal(err)
	}
	// A bridge reads to the end, and only then exits.
	if reply, err := io.ReadAll(conn); err != nil || len(reply) == 0 {
		t.Fatalf("got %q, %v", reply, err)
	}
	closed := make(chan struct{})
	go func() {
		server.Close()
		close(closed)
	}()
	select {
	case <-closed:
		t.Error("the server closed while the bridge was still there")
	case <-time.After(100 * time.Millisecond):
	}
	conn.Close()
	<-closed
}
