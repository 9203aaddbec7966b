package main

import (
	"context"
	"io"

	"lab/lab/model"
	"lab/lab/model/install"
	"lab/sandbox"
)

// installServer finds llama-server, and enters the sandbox only if it must install one.
func installServer(ctx context.Context, spec model.Spec, log io.Writer) (binary string, err error) {
	if binary, ok := install.Find(ctx, spec.Need()); ok {
		return binary, nil
	}
	err = inSandbox(ctx, log, func(sb *sandbox.Sandbox) (err error) {
		binary, err = install.Server(ctx, spec.Need(), install.From(sb), log)
		return err
	})
	return binary, err
}

// stayAwake is for Macs, which sleep when nobody types.
func stayAwake() error { return nil }
