package wire

import (
	"bytes"
	"testing"
)

func FuzzReceive(f *testing.F) {
	f.Add([]byte("c\x00\x00\x00\x04true"))
	f.Add([]byte("c\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		kind, data, err := NewFramer(bytes.NewBuffer(stream)).Receive()
		var again bytes.Buffer
		if err == nil && (NewFramer(&again).Send(kind, data) != nil || !bytes.HasPrefix(stream, again.Bytes())) {
			t.Errorf("read %q from %q", &again, stream)
		}
	})
}
