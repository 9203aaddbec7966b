//go:build linux

package sandbox

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const (
	rattlerPackage = "py-rattler==0.30.0"
	nodePackage    = "nodejs=24.16"
)

//go:embed conda.py
var condaScript string

// Conda installs conda-forge packages into dir, for use at the path prefix, and
// returns the resolved versions. None of their scripts is run. A spec such as
// "__cuda=12.4" states a property of the machine.
func (s *Sandbox) Conda(ctx context.Context, dir, prefix string, specs ...string) (resolved map[string]string, err error) {
	err = s.conda(ctx, dir, prefix, specs, nil, &resolved)
	return resolved, err
}

// SolveConda returns an exact spec, with its hash, for each package that [Sandbox.Conda] would install on that architecture.
func (s *Sandbox) SolveConda(ctx context.Context, arch string, specs ...string) (exact []string, err error) {
	platform := "linux-" + map[string]string{"amd64": "64", "arm64": "aarch64"}[arch]
	err = s.conda(ctx, filepath.Join(s.lease.dir, "unused"), "/mnt", specs, []string{"SOLVE_FOR=" + platform}, &exact)
	return exact, err
}

// conda runs conda.py, and decodes what that leaves into result.
func (s *Sandbox) conda(ctx context.Context, dir, prefix string, specs, env []string, result any) error {
	image, err := s.debian(ctx)
	if err != nil {
		return err
	}
	rattler, err := s.Cached(ctx, "tools", rattlerPackage, func(dir string) error {
		return s.Download(ctx, "pip", Spec{
			Image: image, Root: true, bootstrap: true,
			Args:   []string{"python3", "-m", "pip", "install", "--no-cache-dir", "--only-binary=:all:", "--target=/mnt", rattlerPackage},
			Mounts: []Mount{{Source: dir, Target: "/mnt", Writable: true}},
		})
	})
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(s.lease.dir, "conda-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	what := strings.Join(specs, ", ")
	if strings.Contains(what, "sha256=") {
		what = fmt.Sprint(len(specs), " locked packages")
	}
	err = s.Download(ctx, "installing "+what+" from conda-forge", Spec{
		Image: image, Root: true, bootstrap: true,
		Args:   append([]string{"python3", "-c", condaScript, prefix, "/opt/lab/scratch"}, specs...),
		Env:    append(env, "PYTHONPATH=/opt/lab/rattler"),
		Output: sizeNotice{s, what},
		Mounts: []Mount{
			{Source: rattler, Target: "/opt/lab/rattler"},
			{Source: scratch, Target: "/opt/lab/scratch", Writable: true},
			{Source: dir, Target: prefix, Writable: true},
		},
	})
	if err != nil {
		return err
	}
	data, err := os.ReadFile(filepath.Join(scratch, "resolved.json"))
	if err == nil {
		err = json.Unmarshal(data, result)
	}
	return err
}

// sizeNotice passes on what conda.py says before it downloads.
type sizeNotice struct {
	s    *Sandbox
	spec string
}

func (n sizeNotice) Write(p []byte) (int, error) {
	if _, size, ok := bytes.Cut(p, []byte("lab: downloading ")); ok {
		n.s.Logf("Downloading %s from conda-forge, once (%s)", n.spec, bytes.TrimSpace(size))
	}
	return len(p), nil
}

// BundledInNPM returns the folder in which every jail has npm's own copy of a package, or "".
func BundledInNPM(name string) string {
	dir, _ := Lookup("tools", nodePackage)
	bundled := filepath.Join("lib/node_modules/npm/node_modules", name)
	if _, err := os.Stat(filepath.Join(dir, "node", bundled, "package.json")); err != nil {
		return ""
	}
	return filepath.Join(NodeDir, bundled)
}

// runtimeMounts returns what every jail gets beside its image: Node and an init.
func (s *Sandbox) runtimeMounts(ctx context.Context) ([]Mount, error) {
	dir, err := s.Cached(ctx, "tools", nodePackage, func(dir string) error {
		image, err := s.debian(ctx)
		if err != nil {
			return err
		}
		if _, err := s.Conda(ctx, filepath.Join(dir, "node"), NodeDir, nodePackage); err != nil {
			return err
		}
		tini, err := os.ReadFile(filepath.Join(image.Dir, "usr/bin/tini-static"))
		return errors.Join(err, os.WriteFile(filepath.Join(dir, "init"), tini, 0o755))
	})
	if err != nil {
		return nil, fmt.Errorf("installing Node: %w", err)
	}
	return []Mount{
		{Source: filepath.Join(dir, "node"), Target: NodeDir},
		{Source: filepath.Join(dir, "init"), Target: initPath},
	}, nil
}
