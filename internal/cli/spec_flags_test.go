package cli

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

func TestBracketsAndQuotesProtectAComma(t *testing.T) {
	for list, want := range map[string][]string{
		`[64,64],[128,128]`:            {"[64,64]", "[128,128]"},
		`(0.9,0.99),none,[[1,2],[3]]`:  {"(0.9,0.99)", "none", "[[1,2],[3]]"},
		`{"a":"},\"","b":1},{}`:        {`{"a":"},\"","b":1}`, "{}"},
		`"a,b",'c', "d"`:               {"a,b", "c", "d"},
		`"a","b"`:                      {`"a"`, `"b"`},
		`tags='x,y',tags=z`:            {"tags='x,y'", "tags=z"},
		`it's,don't,5",a),,unclosed(x`: {"it's", "don't", `5"`, "a)", "", "unclosed(x"},
	} {
		var spec job.Spec
		if err := setAxis(&spec, "k="+list); err != nil {
			t.Errorf("%s: %v", list, err)
		} else if diff := cmp.Diff(want, spec.Sweep.Grid[0].Values); diff != "" {
			t.Errorf("%s: %s", list, diff)
		}
	}
	for _, list := range []string{"[64,64],[128,128", `"a,b`, "[1,2),3"} {
		if err := setAxis(&job.Spec{}, "k="+list); err == nil || !strings.Contains(err.Error(), "lacks a closing") {
			t.Errorf("%s: got %v", list, err)
		}
	}
}

func FuzzSplitValues(f *testing.F) {
	f.Add(`[1,"],\"",{2,3}],'a,b',"\`)
	f.Fuzz(func(t *testing.T, list string) {
		values, err := splitValues(list)
		if err == nil && strings.Join(values, ",") != list {
			t.Errorf("%q was split into %q", list, values)
		}
		withoutProtectingQuotes(values)
	})
}
