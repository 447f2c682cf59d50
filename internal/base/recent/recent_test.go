package recent

import (
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestAValueIsReadOnceWhileItIsRecent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Cache[int]
		reads := 0
		want := func(n int) {
			value, err := c.Get(t.Context(), "a", func() (*int, error) {
				time.Sleep(time.Second)
				reads++
				return new(reads), nil
			})
			if err != nil || *value != n {
				t.Errorf("got read %d, %v, want read %d", *value, err, n)
			}
			*value = 0
		}
		if _, err := c.Get(t.Context(), "a", func() (*int, error) { return nil, io.EOF }); err == nil {
			t.Error("the error was lost")
		}
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() { want(1) })
		}
		callers.Wait()
		time.Sleep(Life)
		want(2)
		c.Forget("a")
		want(3)
		time.Sleep(2 * Life)
		if c.Put("b", new(0)); len(c.entries) != 1 {
			t.Errorf("%d entries are kept", len(c.entries))
		}
	})
}
