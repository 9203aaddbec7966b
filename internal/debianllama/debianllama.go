//go:build linux

// Package debianllama unpacks Debian's build of llama-server into a folder, with the libraries that it needs.
//
// That build has a back end for each family of processors, and chooses one when it starts.
// It reaches GPUs through Vulkan, and NVIDIA's also through CUDA.
package debianllama

import (
	"bytes"
	"cmp"
	"context"
	_ "embed" // the script
	"fmt"
	"os"
	"strings"

	"lab/sandbox"
)

//go:embed unpack.sh
var script string

// Unpacker returns [Unpack] for one sandbox, in the form that the options of a model server take.
func Unpacker(sb *sandbox.Sandbox) func(ctx context.Context, dir, prefix string, cuda bool) error {
	return func(ctx context.Context, dir, prefix string, cuda bool) error {
		return Unpack(ctx, sb, dir, prefix, cuda)
	}
}

// Unpack fills the empty folder dir, for use at the path prefix. The program is bin/llama-server.
func Unpack(ctx context.Context, sb *sandbox.Sandbox, dir, prefix string, cuda bool) error {
	image, err := sb.DefaultImage(ctx)
	if err != nil {
		return err
	}
	suite, components, size := "forky", "main", "20 MB"
	packages := []string{"llama.cpp-tools", "libggml0-backend-vulkan"}
	if cuda { // only Debian's unstable suite has this back end
		suite, components, size = "sid", "main contrib non-free", "360 MB"
		packages = append(packages, "libggml0-backend-cuda")
	}
	sb.Logf("Downloading llama-server from Debian %s, once (about %s)", suite, size)
	mirror := cmp.Or(os.Getenv("LAB_DEBIAN_MIRROR"), "http://deb.debian.org/debian")
	var out bytes.Buffer
	exit, err := sb.Run(ctx, sandbox.Spec{
		Image: image, Online: true, Root: true, Output: &out,
		Args:   append([]string{"bash", "-c", script, "unpack.sh", "/mnt", prefix, mirror, suite, components}, packages...),
		Mounts: []sandbox.Mount{{Source: dir, Target: "/mnt", Writable: true}},
	})
	if err = cmp.Or(err, ctx.Err()); err != nil || exit.Status == 0 {
		return err
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	lines = lines[max(len(lines)-8, 0):]
	return fmt.Errorf("unpacking Debian's packages ended with status %d:\n%s", exit.Status, strings.Join(lines, "\n"))
}
