package ssh

import (
	"errors"
	"io"
	"testing"
)

func TestASpoolIsReadWhileItGrows(t *testing.T) {
	for _, end := range []error{nil, errors.New("a file changed")} {
		content, packer := io.Pipe()
		spool, err := startSpool(t.TempDir(), content, func(int64) {})
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(packer, "first")
		start := make([]byte, 5)
		if _, err := io.ReadFull(spool.from(0), start); err != nil || string(start) != "first" {
			t.Errorf("before the end it gave %q, %v", start, err)
		}
		_, _ = io.WriteString(packer, " second")
		packer.CloseWithError(end)
		if rest, err := io.ReadAll(spool.from(3)); !errors.Is(err, end) || end == nil && string(rest) != "st second" {
			t.Errorf("after %v it gave %q, %v", end, rest, err)
		}
		spool.close()
	}
}
