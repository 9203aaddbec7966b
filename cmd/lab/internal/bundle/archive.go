//go:build linux

package bundle

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"lab/internal/hint"
	"lab/internal/home"
)

const (
	// repository is in no registry, so a node that lacks the image cannot pull a stranger's.
	repository = "localhost/lab"
	// nameAnnotation is the name under which containerd imports an image.
	nameAnnotation = "io.containerd.image.name"
	// looseProgram is a second copy of lab, outside the layers, for a machine that has only tar.
	looseProgram = "lab"
	blockSize    = 512
)

// An archive is an OCI image layout in a tar file, being written. Layers are
// streamed into it, and their headers filled in afterwards, so that gigabytes
// are read and written once.
type archive struct {
	name    string
	file    *os.File
	layers  []oci.Descriptor
	diffIDs []digest.Digest
	history []oci.History
}

func createArchive(name string) (*archive, error) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, hint.With(hint.Usagef("%s is not a file", name), "name one such as %s", filepath.Join(name, DefaultFile))
	} else if err == nil {
		if _, err := Open(name); err != nil {
			return nil, hint.With(hint.Usagef("%s exists, and is not a bundle", name), "choose another --out")
		}
	}
	file, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".*.partial")
	if err != nil {
		return nil, hint.Usagef("cannot write %s: %w", name, errors.Unwrap(err))
	}
	return &archive{name: name, file: file}, nil
}

// discard removes an archive that was not finished.
func (a *archive) discard() {
	_ = a.file.Close()
	_ = os.Remove(a.file.Name())
}

func blobPath(d digest.Digest) string {
	return path.Join(oci.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}

// header is one block in GNU's format, whatever the size.
func header(name string, size, mode int64) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: mode, ModTime: epoch, Format: tar.FormatGNU}
}

func (a *archive) addLayer(ctx context.Context, what string, fill func(*layer) error) error {
	start, err := a.file.Seek(blockSize, io.SeekCurrent)
	if err != nil {
		return err
	}
	packed, unpacked := digest.SHA256.Digester(), digest.SHA256.Digester()
	squeeze, err := zstd.NewWriter(io.MultiWriter(a.file, packed.Hash()), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	l := newLayer(ctx, io.MultiWriter(squeeze, unpacked.Hash()))
	if err = fill(l); err == nil {
		err = l.tar.Close()
	}
	if err := errors.Join(err, squeeze.Close()); err != nil {
		return err
	}
	end, err := a.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	blob := oci.Descriptor{MediaType: oci.MediaTypeImageLayerZstd, Digest: packed.Digest(), Size: end - start}
	a.layers, a.diffIDs = append(a.layers, blob), append(a.diffIDs, unpacked.Digest())
	a.history = append(a.history, oci.History{CreatedBy: "lab bundle", Comment: what})
	if err := tar.NewWriter(io.NewOffsetWriter(a.file, start-blockSize)).WriteHeader(header(blobPath(blob.Digest), blob.Size, 0o644)); err != nil {
		return err
	}
	_, err = a.file.Write(make([]byte, -blob.Size&(blockSize-1)))
	return err
}

// finish describes the layers as one image, named after its digest, and gives the archive its name.
func (a *archive) finish(config oci.Image, program string) error {
	w := tar.NewWriter(a.file)
	var errs []error
	write := func(name string, data []byte, mode int64) {
		errs = append(errs, w.WriteHeader(header(name, int64(len(data)), mode)))
		_, err := w.Write(data)
		errs = append(errs, err)
	}
	encode := func(value any) []byte {
		data, err := json.Marshal(value)
		errs = append(errs, err)
		return data
	}
	blob := func(mediaType string, value any) oci.Descriptor {
		data := encode(value)
		d := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
		write(blobPath(d.Digest), data, 0o644)
		return d
	}

	two := specs.Versioned{SchemaVersion: 2}
	config.RootFS, config.History = oci.RootFS{Type: "layers", DiffIDs: a.diffIDs}, a.history
	configBlob := blob(oci.MediaTypeImageConfig, config)
	manifest := blob(oci.MediaTypeImageManifest, oci.Manifest{Versioned: two, MediaType: oci.MediaTypeImageManifest, Config: configBlob, Layers: a.layers})
	image := repository + ":" + manifest.Digest.Encoded()[:12]
	manifest.Platform, manifest.Annotations = &config.Platform, map[string]string{nameAnnotation: image, oci.AnnotationRefName: image}
	write(oci.ImageIndexFile, encode(oci.Index{Versioned: two, MediaType: oci.MediaTypeImageIndex, Manifests: []oci.Descriptor{manifest}}), 0o644)
	write(oci.ImageLayoutFile, encode(oci.ImageLayout{Version: oci.ImageLayoutVersion}), 0o644)

	var layers []string
	for _, l := range a.layers {
		layers = append(layers, blobPath(l.Digest))
	}
	forDocker := map[string]any{"Config": blobPath(configBlob.Digest), "RepoTags": []string{image}, "Layers": layers}
	write("manifest.json", encode([]any{forDocker}), 0o644)

	binary, err := os.ReadFile(program)
	write(looseProgram, binary, 0o755)
	if err := errors.Join(append(errs, err, w.Close(), a.file.Chmod(0o644), a.file.Sync(), home.Give(a.file.Name()))...); err != nil {
		return err
	}
	return os.Rename(a.file.Name(), a.name)
}
