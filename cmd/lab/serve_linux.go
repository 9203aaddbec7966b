package main

import (
	"context"
	"io"

	"lab/internal/debianllama"
	"lab/lab/model"
	"lab/sandbox"
)

// installServer finds llama-server, and enters the sandbox only if it must install one.
func installServer(ctx context.Context, spec model.Spec, log io.Writer) (binary string, err error) {
	if binary, ok := model.Installed(ctx, spec); ok {
		return binary, nil
	}
	err = inSandbox(ctx, log, func(sb *sandbox.Sandbox) (err error) {
		binary, err = model.Install(ctx, spec, model.Options{
			Log:    log,
			Debian: debianllama.Unpacker(sb),
			Conda: func(ctx context.Context, dir, prefix string, specs ...string) error {
				_, err := sb.Conda(ctx, dir, prefix, specs...)
				return err
			},
		})
		return err
	})
	return binary, err
}

// stayAwake is for Macs, which sleep when nobody types.
func stayAwake() error { return nil }
