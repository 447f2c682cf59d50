package harness

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// Need returns a variable that the suite's run.sh sets.
func Need(tb testing.TB, variable string) string {
	tb.Helper()
	value := os.Getenv(variable)
	if value == "" {
		tb.Fatalf("%s is not set: run this suite through its run.sh", variable)
	}
	return value
}

// Testbed returns a path in the folder where run.sh installs programs.
func Testbed(names ...string) string {
	return filepath.Join(os.Getenv("STINT_TESTBED"), filepath.Join(names...))
}

// Conda returns the prefix of an environment that run.sh made with need_conda.
func Conda(name string) string { return Testbed("conda", name) }

// Slow skips the test under -short, which run.sh passes in CI.
func Slow(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("left to the full suite")
	}
}

// UnusedPort returns a TCP port of the loopback interface that was free a moment ago.
func UnusedPort(tb testing.TB) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(tb, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}
