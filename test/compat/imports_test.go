package compat_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness/testbin"
)

const module = "github.com/stintml/stint"

// goList returns the lines that `go list` prints.
func goList(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir = testbin.Root(t)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// under reports whether a package is one of the roots or below one. The SDK itself is ".".
func under(pkg string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(pkg+"/", root+"/") })
}

func local(pkg string) string {
	if pkg == module {
		return "."
	}
	return strings.TrimPrefix(pkg, module+"/")
}

func TestImportsPointOneWay(t *testing.T) {
	above := []string{".", "cmd", "internal/cli", "internal/dashboard", "internal/present/ranking", "driver/drivertest"}
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...") {
		words := strings.Fields(line)
		from := local(words[0])
		for _, dependency := range words[1:] {
			to := local(dependency)
			ours := under(dependency, module)
			var rule string
			switch {
			case under(from, "test", "bench", "internal/tools", "examples"):
			case from == "job" && ours:
				rule = "job is plain data"
			case from == "driver" && ours && to != "job":
				rule = "the driver contract knows only job"
			case under(to, above...) && !under(from, above...):
				rule = "nothing below the Client knows of it"
			case from == "." && under(to, "internal/cli", "internal/agent"):
				rule = "the Client knows neither the command nor the agent"
			case under(to, "backend") && !under(from, "cmd/stint", "backend/all", strings.Join(strings.Split(to, "/")[:2], "/")):
				rule = "only backend/all and the main program name a backend"
			case from == "cmd/stint-agent" && under(to, "k8s.io", "github.com/aws/aws-sdk-go-v2/service", "github.com/oracle", "modernc.org", "github.com/spf13"):
				rule = "the agent stays small"
			}
			if rule != "" {
				t.Errorf("%s depends on %s, but %s", from, to, rule)
			}
		}
	}
}
