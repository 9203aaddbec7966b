package install

import (
	"context"
	_ "embed" // the script
	"fmt"

	"lab/sandbox"
	"lab/sandbox/registry"
)

//go:embed unpack.sh
var script string

// From returns the sources that download in sb's jails.
func From(sb *sandbox.Sandbox) Sources {
	debian := func(ctx context.Context, dir, prefix string, cuda bool) error {
		return unpackDebian(ctx, sb, dir, prefix, cuda)
	}
	return Sources{debian}
}

// Portable returns a folder of the cache with Debian's llama-server, for use at the path prefix on another machine.
func Portable(ctx context.Context, sb *sandbox.Sandbox, prefix string, cuda bool) (dir string, err error) {
	key := fmt.Sprintf("Debian's llama-server at %s with %s, CUDA %t", prefix, PackagesFile, cuda)
	return sb.Cached(ctx, "tools", key, func(dir string) error { return unpackDebian(ctx, sb, dir, prefix, cuda) })
}

// unpackDebian fills dir with Debian's llama-server and the libraries that it needs. That build has a back end for each
// family of processors, and chooses one when it starts. It reaches GPUs through Vulkan, and NVIDIA's also through CUDA.
func unpackDebian(ctx context.Context, sb *sandbox.Sandbox, dir, prefix string, cuda bool) error {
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
	return sb.Download(ctx, "unpacking Debian's packages", sandbox.Spec{
		Image: image, Root: true,
		Args:   append([]string{"bash", "-c", script, "unpack.sh", "/mnt", prefix, registry.Debian, suite, components}, packages...),
		Mounts: []sandbox.Mount{{Source: dir, Target: "/mnt", Writable: true}},
	})
}
