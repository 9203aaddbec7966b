package main

import (
	"context"
	"errors"
	"io"

	"lab/sandbox"
)

// inSandbox enters and opens the sandbox, does the work, and closes the sandbox again.
func inSandbox(ctx context.Context, log io.Writer, work func(*sandbox.Sandbox) error) (err error) {
	sandbox.Enter()
	sb, err := sandbox.Open(ctx, sandbox.Options{Log: log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sb.Close()) }()
	return work(sb)
}
