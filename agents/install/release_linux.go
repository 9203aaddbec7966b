package install

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"runtime"

	"lab/internal/hint"
)

// fetchRelease downloads install.url, and refuses it unless it has its checksum.
func (b *builder) fetchRelease(ctx context.Context) error {
	if b.URL == "" {
		return nil
	}
	want := b.SHA256[runtime.GOARCH]
	if want == "" {
		return fmt.Errorf("its profile has no checksum for %s", runtime.GOARCH)
	}
	u, err := url.Parse(b.URL)
	if err != nil {
		return err
	}
	file := path.Join(sourceDir, path.Base(path.Clean("/"+u.Path)))
	b.say("downloading " + path.Base(file))
	const download = `curl --fail --silent --show-error --location --globoff --create-dirs --connect-timeout 30 \
		--speed-limit 1 --speed-time 120 --max-filesize 4G --output "$2" "$1"`
	u.User = nil // the proxy holds the login
	if err := b.online(ctx, "the download", download, u.String(), file); err != nil {
		return hint.With(err, "check that this machine reaches %s, or download the file elsewhere and name it in install.path", u.Host)
	}
	got, err := fileSum(b.host(file))
	if err != nil {
		return err
	}
	if got != want {
		return hint.With(fmt.Errorf("the SHA-256 of %s is %s, but its profile expects %s", path.Base(file), got, want),
			"compare both with the checksum that its makers publish")
	}
	b.manifest.Sums["url"] = got
	b.later = append(b.later, func(ctx context.Context) error { return b.unpack(ctx, file) })
	return nil
}

// unpack puts a folder's or an archive's contents, or a single program, into the
// install. A folder that wraps the whole of an archive is dropped.
func (b *builder) unpack(ctx context.Context, from string) error {
	return b.offline(ctx, "unpacking", `
		shopt -s dotglob nullglob nocasematch
		if [ -d "$1" ]; then exec cp -R "$1/." .; fi
		mkdir "$2"
		case $1 in
		*.tar | *.tar.* | *.tgz) tar --no-same-owner -xf "$1" -C "$2" ;;
		*.zip) unzip -q "$1" -d "$2"; chmod -R +x "$2" ;; # it may have been made without modes
		*) exec install -m 755 "$1" . ;;
		esac
		top=("$2"/*)
		if [ ${#top[@]} = 1 ] && [ -d "$top" ]; then top=("$top"/*); fi
		cp -R "${top[@]}" .`, from, workDir+"/unpacked")
}

func fileSum(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return fmt.Sprintf("%x", h.Sum(nil)), err
}
