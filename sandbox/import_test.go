//go:build linux

package sandbox

import (
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"lab/internal/hint"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestImportImage(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("LAB_CACHE", filepath.Join(dir, "cache"))
	source := must(mutate.Config(must(random.Image(100, 2)), v1.Config{WorkingDir: "/app", Env: []string{"A=b"}}))
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag := must(name.NewTag(strings.TrimPrefix(server.URL, "http://") + "/image:1"))
	if err := errors.Join(
		remote.Write(tag, source),
		tarball.WriteToFile(dir+"/docker.tar", tag, source),
		must(layout.Write(dir+"/oci", empty.Index)).AppendImage(source),
		exec.Command("tar", "-C", dir+"/oci", "-czf", dir+"/oci.tar.gz", ".").Run(),
		os.WriteFile(dir+"/text.tar", []byte("not an archive"), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	for _, ref := range []string{tag.String(), dir + "/docker.tar", dir + "/oci.tar.gz"} {
		image, err := shared.ImportImage(t.Context(), ref)
		files, _ := os.ReadDir(image.Dir)
		if err != nil || len(files) != 2 || image.WorkDir != "/app" || image.Digest != must(source.ConfigName()).String() {
			t.Errorf("%s: image %+v with files %v, error %v", ref, image, files, err)
		}
	}
	for _, ref := range []string{dir + "/text.tar", dir + "/missing.tar"} {
		if _, err := shared.ImportImage(t.Context(), ref); err == nil || hint.Status(err) != hint.StatusUsage {
			t.Errorf("%s: error %v, want a usage error", ref, err)
		}
	}
}
