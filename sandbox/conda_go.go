//go:build linux

package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const (
	// Debian's Go is too old for today's projects, so the image takes conda-forge's.
	goPackage = "go-nocgo=1.26.3"
	goDir     = "/opt/lab/go"
	goCache   = "/var/cache/go-build"
)

// finishGo compiles the most used part of the standard library, which Go ships only
// as source. Without this, the first build in every jail would take many seconds.
// The cache's files are dated in the future, so that Go neither touches nor trims them.
const finishGo = `set -e
root=` + goDir + `/go
printf 'GOCACHE=%s\nCGO_ENABLED=0\n' ` + goCache + ` >>$root/go.env
rm -rf $root/test $root/api
find $root/src -name testdata -prune -exec rm -rf {} +
export HOME=/tmp/home
mkdir -p /tmp/warm && cd /tmp/warm
printf 'module warm\ngo 1.26\n' >go.mod
{
  echo 'package warm'
  for name in bufio bytes cmp container/heap container/list context crypto/sha256 encoding/base64 encoding/csv encoding/hex \
    encoding/json errors flag io/ioutil log maps math/big math/rand net net/url os/exec regexp slices testing text/template; do
    echo "import _ \"$name\""
  done
} >warm_test.go
go test .
cd / && rm -rf /tmp/warm /tmp/home
chmod -R a+rwX ` + goCache + `
find ` + goCache + ` -type f -exec touch -d 2100-01-01 {} +
`

const goRecipe = goPackage + " " + finishGo

// withGo lays Go under a Debian image, whose Dir stays the folder of its own files.
func (s *Sandbox) withGo(ctx context.Context, image Image) (Image, error) {
	layer, err := s.Cached(ctx, "images", goRecipe, func(dir string) error {
		if _, err := s.Conda(ctx, filepath.Join(dir, goDir), goDir, goPackage); err != nil {
			return err
		}
		s.Logf("Compiling Go's standard library for the jail's image, once")
		err := s.Build(ctx, "compiling Go's standard library", Spec{
			Image: image, Upper: dir, Root: true, bootstrap: true, Args: []string{"bash", "-c", finishGo},
		})
		return errors.Join(err, os.RemoveAll(filepath.Join(dir, "tmp")))
	})
	if err != nil {
		return Image{}, fmt.Errorf("installing Go: %w", err)
	}
	image.below = slices.Concat([]string{layer}, image.below)
	image.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(image.Digest+goPackage)))
	return image, nil
}
