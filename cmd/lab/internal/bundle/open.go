//go:build linux

package bundle

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"lab/internal/hint"
)

// DefaultFile is where a bundle goes, and is looked for.
const DefaultFile = "lab-bundle.tar"

// mostJSON bounds a manifest or a configuration.
const mostJSON = 64 << 20

// Bundle is an archive that [Pack] wrote.
type Bundle struct {
	Contents
	Image string // its name, once it is imported
	Arch  string
	Size  int64

	file    string
	env     []string
	layers  []oci.Descriptor
	members map[string]member
}

type member struct{ offset, size int64 }

// Open reads a bundle's description, and none of its layers.
func Open(file string) (*Bundle, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, hint.With(hint.Usage(err), "lab bundle makes one")
	}
	defer f.Close()
	b := &Bundle{file: file}
	if err := b.read(f); err != nil {
		return nil, hint.With(hint.Usagef("%s is not a whole bundle: %w", file, err), "copy it again, or make one with lab bundle")
	}
	return b, nil
}

type source interface {
	io.ReadSeeker
	io.ReaderAt
}

func (b *Bundle) read(f source) (err error) {
	if err := b.list(f); err != nil {
		return err
	}
	if b.Size, err = f.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	var index oci.Index
	if err := b.decode(f, oci.ImageIndexFile, "", &index); err != nil {
		return err
	} else if len(index.Manifests) != 1 {
		return fmt.Errorf("it has %d images", len(index.Manifests))
	}
	var manifest oci.Manifest
	if err := b.decodeBlob(f, index.Manifests[0].Digest, &manifest); err != nil {
		return err
	}
	var image oci.Image
	if err := b.decodeBlob(f, manifest.Config.Digest, &image); err != nil {
		return err
	}
	for _, l := range manifest.Layers {
		if l.Digest.Validate() != nil || l.Size == 0 || b.members[blobPath(l.Digest)].size != l.Size {
			return fmt.Errorf("the layer %s is missing", l.Digest)
		}
	}
	b.Image, b.Arch, b.env, b.layers = index.Manifests[0].Annotations[nameAnnotation], image.Architecture, image.Config.Env, manifest.Layers
	if json.Unmarshal([]byte(image.Config.Labels[contentsLabel]), &b.Contents) != nil {
		return errors.New("lab did not pack its image")
	}
	return nil
}

func (b *Bundle) list(f source) error {
	b.members = map[string]member{}
	for r := tar.NewReader(f); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		offset, err := f.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		b.members[h.Name] = member{offset, h.Size}
	}
}

func (b *Bundle) decodeBlob(f source, d digest.Digest, into any) error {
	if err := d.Validate(); err != nil {
		return err
	}
	return b.decode(f, blobPath(d), d, into)
}

func (b *Bundle) decode(f source, name string, want digest.Digest, into any) error {
	m, ok := b.members[name]
	if !ok {
		return fmt.Errorf("it has no %s", name)
	}
	data, err := io.ReadAll(io.NewSectionReader(f, m.offset, min(m.size, mostJSON)))
	if err != nil {
		return err
	} else if want != "" && want.Algorithm().FromBytes(data) != want {
		return fmt.Errorf("%s is damaged", name)
	}
	return json.Unmarshal(data, into)
}
