package record

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"lab/netwatch/event"
)

// FileBodies holds the bytes of every exchange N, counted from 1, as N.request, N.forwarded and N.reply.
// It is compressed as one stream, so what a request repeats of earlier ones is stored once.
const FileBodies = "bodies.tar.zst"

const (
	bodiesWindow = 8 << 20   // how far back a repeat is found: several requests of a million bytes
	maxBody      = 256 << 20 // more than the meter lets through
)

// WriteBodies stores the bodies of a trial's exchanges, in their order, unless there are none.
func (f Folder) WriteBodies(id string, bodies iter.Seq2[event.Bodies, error]) error {
	next, stop := iter.Pull2(bodies)
	defer stop()
	b, err, more := next()
	if !more || err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(f.TrialDir(id), FileBodies))
	if err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(file, zstd.WithWindowSize(bodiesWindow), zstd.WithEncoderLevel(zstd.SpeedBetterCompression),
		zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return errors.Join(err, file.Close())
	}
	archive := tar.NewWriter(compressed)
	for n := 0; more && err == nil; n++ {
		if err = writeBodies(archive, n, b); err == nil {
			b, err, more = next()
		}
	}
	return errors.Join(err, archive.Close(), compressed.Close(), file.Close())
}

type bodyPart struct {
	name string
	data *[]byte
}

func bodyParts(n int, b *event.Bodies) []bodyPart {
	return []bodyPart{
		{fmt.Sprintf("%04d.request", n+1), &b.Request},
		{fmt.Sprintf("%04d.forwarded", n+1), &b.Forwarded},
		{fmt.Sprintf("%04d.reply", n+1), &b.Reply},
	}
}

func writeBodies(archive *tar.Writer, n int, b event.Bodies) error {
	for _, part := range bodyParts(n, &b) {
		if err := archive.WriteHeader(&tar.Header{Name: part.name, Mode: 0o644, Size: int64(len(*part.data))}); err != nil {
			return err
		}
		if _, err := archive.Write(*part.data); err != nil {
			return err
		}
	}
	return nil
}

// Bodies reads the bodies of a trial's exchange n, counted from 0.
// The error is fs.ErrNotExist if there is no such exchange.
func (f Folder) Bodies(id string, n int) (event.Bodies, error) {
	for b, err := range f.AllBodies(id) {
		if n == 0 || err != nil {
			return b, err
		}
		n--
	}
	return event.Bodies{}, fs.ErrNotExist
}

// AllBodies yields the bodies of a trial's exchanges, in their order. It ends after an error.
func (f Folder) AllBodies(id string) iter.Seq2[event.Bodies, error] {
	return func(yield func(event.Bodies, error) bool) {
		file, err := os.Open(filepath.Join(f.TrialDir(id), FileBodies))
		if err != nil {
			yield(event.Bodies{}, err)
			return
		}
		defer file.Close()
		if err := readBodies(file, func(b event.Bodies) bool { return yield(b, nil) }); err != nil {
			yield(event.Bodies{}, fmt.Errorf("%s: %w", file.Name(), err))
		}
	}
}

func readBodies(file io.Reader, take func(event.Bodies) bool) error {
	compressed, err := zstd.NewReader(file, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(bodiesWindow))
	if err != nil {
		return err
	}
	defer compressed.Close()
	archive := tar.NewReader(compressed)
	for n := 0; ; n++ {
		var b event.Bodies
		for _, part := range bodyParts(n, &b) {
			header, err := archive.Next()
			switch {
			case errors.Is(err, io.EOF):
				return nil
			case err != nil:
				return err
			case header.Size > maxBody || header.Name != part.name:
				return fmt.Errorf("%q is not a body that lab wrote", header.Name)
			}
			if *part.data, err = io.ReadAll(archive); err != nil {
				return err
			}
		}
		if !take(b) {
			return nil
		}
	}
}
