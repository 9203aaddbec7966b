//go:build linux

package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"lab/internal/hint"
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

const importKind = "imports"

// ImportImage unpacks an image into the cache. ref is the path of an OCI or
// Docker archive, or else a registry reference, which is pulled only once.
func (s *Sandbox) ImportImage(ctx context.Context, ref string) (Image, error) {
	key, open := ref, func(string) (v1.Image, error) { return s.pull(ctx, ref) }
	if info, err := os.Stat(ref); err == nil {
		key = fmt.Sprint(info.Name(), " ", info.Size(), info.ModTime().UnixNano())
		open = func(scratch string) (v1.Image, error) { return openArchive(ctx, ref, scratch) }
	}
	image, err := s.cachedImage(ctx, key, open)
	if err != nil {
		return Image{}, fmt.Errorf("image %s: %w", ref, err)
	}
	return image, nil
}

// BuildImage returns the image of that key. If the cache lacks it, build must
// write it as an OCI or Docker archive, which is unpacked and then deleted.
func (s *Sandbox) BuildImage(ctx context.Context, key string, build func(archive string) error) (Image, error) {
	return s.cachedImage(ctx, key, func(scratch string) (v1.Image, error) {
		if err := os.Mkdir(scratch, 0o700); err != nil {
			return nil, err
		}
		archive := filepath.Join(scratch, "image.tar")
		if err := build(archive); err != nil {
			return nil, err
		}
		return openArchive(ctx, archive, filepath.Join(scratch, "layout"))
	})
}

// HasImage reports whether the cache holds the image of a registry reference, or
// of a key given to [Sandbox.BuildImage]. It needs no [Enter].
func HasImage(key string) bool {
	_, ok := Lookup(importKind, key)
	return ok
}

// cachedImage unpacks the image that open returns, once. open may fill the folder scratch.
func (s *Sandbox) cachedImage(ctx context.Context, key string, open func(scratch string) (v1.Image, error)) (Image, error) {
	dir, err := s.Cached(ctx, importKind, key, func(dir string) error {
		scratch := filepath.Join(dir, "archive")
		source, err := open(scratch)
		if err != nil {
			return err
		}
		return errors.Join(unpack(ctx, source, dir), os.RemoveAll(scratch))
	})
	if err != nil {
		return Image{}, err
	}
	var image Image
	data, err := os.ReadFile(filepath.Join(dir, "image.json"))
	if err == nil {
		err = json.Unmarshal(data, &image)
	}
	image.Dir = filepath.Join(dir, "root")
	return image, err
}

func (s *Sandbox) pull(ctx context.Context, ref string) (v1.Image, error) {
	parsed, err := name.ParseReference(ref)
	if ext := filepath.Ext(ref); err != nil || filepath.IsAbs(ref) || ext == ".tar" || ext == ".gz" {
		return nil, hint.Usagef("no such file, and not a registry reference")
	}
	if err := mayDownload(); err != nil {
		return nil, err
	}
	s.Logf("Pulling the image %s", ref)
	return remote.Image(parsed, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

func openArchive(ctx context.Context, path, scratch string) (v1.Image, error) {
	open := func() (io.ReadCloser, error) {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		r, err := compression.DecompressStream(f)
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		return struct {
			io.Reader
			io.Closer
		}{r, f}, nil
	}
	if err := applyLayer(ctx, scratch, open); err != nil {
		return nil, hint.Usagef("not an image archive: %w", err)
	}
	index, err := layout.ImageIndexFromPath(scratch)
	if err != nil {
		image, err := tarball.Image(open, nil)
		if err != nil {
			return nil, hint.Usagef("not an OCI or Docker archive: %w", err)
		}
		return image, nil
	}
	return firstImage(index)
}

// firstImage finds this machine's image in an index, which may hold further indexes.
func firstImage(index v1.ImageIndex) (v1.Image, error) {
	suits := func(d v1.Descriptor) bool { return d.Platform == nil || d.Platform.Satisfies(platform) }
	images, err := partial.FindImages(index, suits)
	if err != nil {
		return nil, err
	} else if len(images) > 0 {
		return images[0], nil
	}
	nested, err := partial.FindIndexes(index, suits)
	if err != nil {
		return nil, err
	} else if len(nested) > 0 {
		return firstImage(nested[0])
	}
	return nil, hint.Usagef("the archive has no image for %s", platform)
}

func unpack(ctx context.Context, source v1.Image, dir string) error {
	config, err := source.ConfigFile()
	if err != nil {
		return err
	}
	digest, err := source.ConfigName()
	if err != nil {
		return err
	}
	layers, err := source.Layers()
	if err != nil {
		return err
	}
	for _, layer := range layers {
		if err := applyLayer(ctx, filepath.Join(dir, "root"), layer.Uncompressed); err != nil {
			return err
		}
	}
	data, err := json.Marshal(Image{Digest: digest.String(), Env: config.Config.Env, WorkDir: config.Config.WorkingDir, User: config.Config.User})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "image.json"), data, 0o644)
}

func applyLayer(ctx context.Context, dir string, open func() (io.ReadCloser, error)) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	r, err := open()
	if err != nil {
		return err
	}
	defer r.Close()
	if _, err := archive.Apply(ctx, dir, r); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, r) // a layer's digest is checked at its end
	return err
}
