// Package version says which build of stint this is.
package version

import "runtime/debug"

// release is set by the linker.
var release string

// String returns the release, or the module's version when it was built by `go install`.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
