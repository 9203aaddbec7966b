package main

import (
	"context"
	"errors"
	"io"

	"lab/lab/model"
	"lab/sandbox"
)

// installServer finds llama-server, and enters the sandbox only if it must install one.
func installServer(ctx context.Context, spec model.Spec, log io.Writer) (string, error) {
	if binary, ok := model.Installed(ctx, spec); ok {
		return binary, nil
	}
	sandbox.Enter()
	return model.Install(ctx, spec, model.Options{Log: log, Conda: func(ctx context.Context, dir, prefix string, specs ...string) error {
		sb, err := sandbox.Open(ctx, sandbox.Options{Log: log})
		if err != nil {
			return err
		}
		_, err = sb.Conda(ctx, dir, prefix, specs...)
		return errors.Join(err, sb.Close())
	}})
}

// stayAwake is for Macs, which sleep when nobody types.
func stayAwake() error { return nil }
