package view

import (
	"fmt"
	"math/bits"
	"strings"
	"testing"
)

func FuzzParseIndexes(f *testing.F) {
	f.Add("1,3-5,9", uint64(0b1000111010))
	f.Fuzz(func(t *testing.T, text string, ended uint64) {
		parseIndexes(text).has(len(text))
		var spans []string
		for i := 0; i < 64; i++ {
			if run := bits.TrailingZeros64(^(ended >> i)); run > 0 {
				spans = append(spans, strings.TrimSuffix(fmt.Sprintf("%d-%d", i, i+run-1), fmt.Sprintf("-%d", i)))
				i += run
			}
		}
		for i := range 65 {
			if text := strings.Join(spans, ","); parseIndexes(text).has(i) != (ended>>i&1 == 1) {
				t.Errorf("wrong about %d in %s", i, text)
			}
		}
	})
}
