// Package modeltest gives tests a real llama-server that runs the rehearsal model.
// It needs llama-server on PATH or in lab's cache, where scripts/test puts it.
package modeltest

import (
	"testing"

	"lab/lab/model"
)

// Start starts a server with lab's own flags and any others, until the test ends.
// Its Upstream().URL serves as a --server.
func Start(tb testing.TB, flags ...string) *model.Server {
	tb.Helper()
	server, err := model.Open(tb.Context(), model.Spec{Source: model.Rehearsal, Flags: flags}, model.Options{})
	if err != nil {
		tb.Fatalf("starting the rehearsal server: %v", err)
	}
	tb.Cleanup(server.Close)
	return server
}
