package model

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/google/renameio/v2"

	"lab/internal/home"
	"lab/lab/model/internal/hub"
)

// rememberAbove is the size from which reading a model again would be noticed.
const rememberAbove = 16 << 20

// digest is the SHA-256 of a model's file, or of its parts joined. For a large
// model it is remembered until a part's size or time of change differs.
func digest(ctx context.Context, first string, o Options) (string, error) {
	parts := hub.Parts(first)
	identity := sha256.New()
	var size int64
	for _, part := range parts {
		info, err := os.Stat(part)
		if err != nil {
			return "", err
		}
		size += info.Size()
		fmt.Fprintln(identity, part, info.Size(), info.ModTime().UnixNano(), changed(info))
	}
	if size < rememberAbove {
		return hashFiles(ctx, parts)
	}
	memo := filepath.Join(home.Cache(), "models", fmt.Sprintf("%x.digest", identity.Sum(nil)))
	if sum, err := os.ReadFile(memo); err == nil {
		return string(sum), nil
	}
	o.logf("reading %s (%s) for its digest, once", filepath.Base(first), humanize.Bytes(uint64(size)))
	sum, err := hashFiles(ctx, parts)
	if err != nil {
		return "", err
	}
	return sum, writeWhole(memo, []byte(sum))
}

func hashFiles(ctx context.Context, files []string) (string, error) {
	sum := sha256.New()
	for _, file := range files {
		f, err := os.Open(file)
		if err != nil {
			return "", err
		}
		stop := context.AfterFunc(ctx, func() { f.Close() })
		_, err = io.Copy(sum, f)
		stop()
		f.Close()
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), nil
}

// writeWhole writes a file of the cache so that it is never seen half written.
func writeWhole(path string, data []byte) error {
	if err := home.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, data, 0o644); err != nil {
		return err
	}
	return home.Give(path)
}
