// Package version names this build of lab.
package version

import "runtime/debug"

// String is the version that the Go toolchain stamped into the binary, which
// includes the commit, or "unknown" for a build without one.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "unknown"
}
