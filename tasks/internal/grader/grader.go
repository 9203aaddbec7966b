// Package grader holds the library that a task's verify.py imports, and the
// programs through which it calls the agent's code.
package grader

import "embed"

// Files is mounted in the verifier's jail.
//
//go:embed grader.py worker.py worker.mjs
var Files embed.FS
