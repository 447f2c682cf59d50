package main

import (
	"os"
	"testing"
)

func TestTheManualIsUpToDate(t *testing.T) {
	pages, err := generate("../../../docs")
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range pages {
		if got, _ := os.ReadFile(name); string(got) != want {
			t.Errorf("%s is behind the code: run `make generate`", name)
		}
	}
}
