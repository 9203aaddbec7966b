package main

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strconv"

	"lab/lab/model"
	"lab/lab/model/install"
)

// installServer finds the user's llama-server. Installing one needs the jail.
func installServer(ctx context.Context, spec model.Spec, log io.Writer) (string, error) {
	return install.Server(ctx, spec.Need(), install.Sources{}, log)
}

// stayAwake holds off sleep until this process ends, however it ends.
func stayAwake() error {
	return exec.Command("/usr/bin/caffeinate", "-i", "-s", "-w", strconv.Itoa(os.Getpid())).Start()
}
