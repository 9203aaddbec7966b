package hub

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/hashicorp/go-getter/v2"

	"lab/internal/hint"
	"lab/internal/home"
)

// A download ends after this many tries in a row that bring it no further.
const tries = 3

var (
	retryPause = 2 * time.Second
	stallLimit = time.Minute // a try that receives nothing for so long is broken off

	commitID = regexp.MustCompile(`^[0-9a-f]{40}$`)
	checksum = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// Fetch returns the model's first file, after it has downloaded what the user's cache lacks. The cache has the
// layout of Hugging Face's tools: blobs/SHA256, a link to that at snapshots/COMMIT/PATH, and the commit in refs/main.
func (r Ref) Fetch(ctx context.Context, logf func(format string, args ...any)) (string, error) {
	if first, ok := r.Cached(); ok {
		return first, nil
	}
	commit, err := r.head(ctx)
	if err != nil {
		return "", err
	}
	parts, models, err := r.parts(ctx, commit)
	if err != nil {
		return "", err
	}
	for _, f := range parts {
		if !filepath.IsLocal(f.Path) {
			return "", fmt.Errorf("%s lists %q, which is outside the repository", r.Repo, f.Path)
		}
		if !checksum.MatchString(f.LFS.SHA256) { // the hub hides those of a gated model
			return "", hint.With(fmt.Errorf("the hub gives no checksum for %q of %s", f.Path, r.Repo), "%s", logIn)
		}
	}
	bar := &progress{logf: logf, total: sizeOf(parts)}
	snapshot := filepath.Join(r.dir(), "snapshots", commit)
	for _, f := range parts {
		blob := filepath.Join(r.dir(), "blobs", f.LFS.SHA256)
		if err := r.store(ctx, commit, f, blob, bar); err != nil {
			return "", fmt.Errorf("downloading %q of %s: %w", f.Path, r.Repo, err)
		}
		if err := link(blob, filepath.Join(snapshot, f.Path)); err != nil {
			return "", err
		}
		bar.finished += f.Size
	}
	ref := filepath.Join(r.dir(), "refs", "main")
	if err := home.MkdirAll(filepath.Dir(ref)); err != nil {
		return "", err
	}
	offered := filepath.Join(r.dir(), offeredFile)
	err = errors.Join(renameio.WriteFile(offered, []byte(strings.Join(models, "\n")), 0o644), home.Give(offered))
	if err = errors.Join(err, renameio.WriteFile(ref, []byte(commit), 0o644)); err != nil {
		return "", err
	}
	return filepath.Join(snapshot, parts[0].Path), home.Give(ref)
}

// head returns the newest commit, so that all parts come from the same one.
func (r Ref) head(ctx context.Context) (string, error) {
	var main struct{ SHA string }
	if err := r.ask(ctx, "revision/main", &main); err != nil {
		return "", err
	} else if !commitID.MatchString(main.SHA) {
		return "", fmt.Errorf("%s has no branch main", r.Repo)
	}
	return main.SHA, nil
}

// store makes blob hold the file, whole and checked. It takes turns with other labs and with the hf tool.
func (r Ref) store(ctx context.Context, commit string, f file, blob string, bar *progress) error {
	lock := flock.New(filepath.Join(filepath.Dir(r.dir()), ".locks", filepath.Base(r.dir()), f.LFS.SHA256+".lock"))
	if err := touch(lock.Path()); err != nil {
		return err
	}
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if info, err := os.Stat(blob); err == nil && info.Size() == f.Size {
		return nil
	}
	if bar.shown.IsZero() {
		bar.logf("downloading %s from %s", humanize.Bytes(uint64(bar.total-bar.finished)), r.Repo)
		bar.shown = time.Now()
	}
	path := (&url.URL{Path: f.Path}).EscapedPath()
	source := fmt.Sprintf("%s/%s/resolve/%s/%s?checksum=sha256:%s", endpoint(), r.Repo, commit, path, f.LFS.SHA256)
	if err := download(ctx, source, blob+".incomplete", bar); err != nil {
		return err
	}
	return os.Rename(blob+".incomplete", blob)
}

// download completes the file partial, and goes on after a break for as long as that gains something.
func download(ctx context.Context, source, partial string, bar *progress) error {
	var most int64
	for failed := 1; ; failed++ {
		if err := touch(partial); err != nil {
			return err
		}
		err := tryDownload(ctx, source, partial, bar)
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		next := "run lab again to go on from there; " + logIn
		if _, damaged := errors.AsType[*getter.ChecksumError](err); damaged {
			if err := os.Remove(partial); err != nil {
				return err
			}
			err, next = errors.New("the file does not have the checksum that the hub gives"), "lab removed it; check your proxy or mirror"
		} else if info, statErr := os.Stat(partial); statErr == nil && info.Size() > most {
			most, failed = info.Size(), 0
		}
		if failed == tries {
			return hint.With(err, "%s", next)
		}
		bar.logf("trying again: %v", err)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retryPause):
		}
	}
}

func tryDownload(ctx context.Context, source, partial string, bar *progress) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The clock starts with the request, because the checksum of a large file takes minutes.
	bar.stall = time.AfterFunc(stallLimit, cancel)
	bar.stall.Stop()
	defer bar.stall.Stop()
	c := getter.Client{
		Getters:       []getter.Getter{watched{&getter.HttpGetter{Client: client}, bar.stall}},
		Decompressors: map[string]getter.Decompressor{},
	}
	_, err := c.Get(ctx, &getter.Request{Src: source, Dst: partial, GetMode: getter.ModeFile, ProgressListener: bar})
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("nothing arrived for %v", stallLimit)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err // without the address, which is signed after a redirect
	}
	return err
}

// watched runs a timer while it transfers a file.
type watched struct {
	getter.Getter
	stall *time.Timer
}

func (w watched) GetFile(ctx context.Context, req *getter.Request) error {
	w.stall.Reset(stallLimit)
	defer w.stall.Stop()
	return w.Getter.GetFile(ctx, req)
}

// touch makes sure that the file exists, and is the user's even if lab is killed.
func touch(path string) error {
	if err := home.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), home.Give(path))
}

// link is relative, so that the cache can be moved.
func link(blob, path string) error {
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if err := home.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if err := renameio.Symlink(target, path); err != nil {
		return err
	}
	return home.Give(path)
}
