package stint_test

import (
	"log"
	"os"
	"testing"

	"github.com/stintml/stint/test/harness/testbin"
)

// TestMain gives the examples a home of their own, and the programs that they run jobs with.
func TestMain(m *testing.M) {
	bin, err := testbin.Build()
	if err != nil {
		log.Fatal(err)
	}
	home, err := os.MkdirTemp("", "stint-examples")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(home)
	for name, value := range map[string]string{"STINT_HOME": home, "PATH": bin + string(os.PathListSeparator) + os.Getenv("PATH")} {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}
