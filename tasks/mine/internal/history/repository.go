// Package history reads a git repository for mining: its commits, and what each one asks for and changes.
// It works on a private clone, so that no hook, filter or setting of the repository runs.
package history

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/tasks/internal/project"
)

// rawFiles makes git give every file as it is stored.
const rawFiles = "* -filter -text -ident -working-tree-encoding !eol !diff\n"

// Repository is a bare clone.
type Repository struct {
	Name   string // for the tasks' names
	Folder string // the part of it that the user named, from its root
	dir    string
}

// Clone copies a folder's or a URL's history into the empty folder dir.
func Clone(ctx context.Context, source, dir string) (*Repository, error) {
	if _, err := exec.LookPath("git"); err != nil {
		return nil, hint.With(errors.New("git is not installed"), "sudo apt-get install git")
	}
	folder := "."
	if _, err := os.Stat(source); err == nil {
		if source, err = filepath.Abs(source); err != nil {
			return nil, err
		}
		source, folder = splitAtTop(source)
	}
	name := filepath.Base(strings.TrimRight(strings.TrimSuffix(strings.TrimRight(source, "/"), ".git"), "/"))
	r := &Repository{Name: strings.TrimLeft(name[strings.LastIndex(name, ":")+1:], "."), Folder: folder, dir: dir}
	clone := exec.CommandContext(ctx, "git", "clone", "--quiet", "--bare", "--shared", "--template=", "--", source, dir)
	if out, err := clone.CombinedOutput(); err != nil {
		return nil, hint.With(hint.Usagef("git cannot read the repository: %s", plain.Line(string(out), 400)), "name a folder of a git repository, or its URL")
	}
	info := filepath.Join(dir, "info")
	return r, errors.Join(os.MkdirAll(info, 0o755), os.WriteFile(filepath.Join(info, "attributes"), []byte(rawFiles), 0o644))
}

// splitAtTop returns the top folder of the work tree that holds dir, and dir's path from there. A bare repository is its own top.
func splitAtTop(dir string) (top, folder string) {
	if _, err := os.Stat(filepath.Join(dir, "objects", "info")); err == nil {
		return dir, "."
	}
	resolved, _ := filepath.EvalSymlinks(dir)
	for top = resolved; top != filepath.Dir(top); top = filepath.Dir(top) {
		if _, err := os.Stat(filepath.Join(top, ".git")); err == nil && top != resolved {
			return top, resolved[len(top)+1:]
		} else if err == nil {
			break
		}
	}
	return dir, "."
}

func (r *Repository) git(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--literal-pathspecs", "--git-dir", r.dir}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "GIT_CONFIG_NOSYSTEM=1"}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, plain.Line(stderr.String(), 200))
	}
	return string(out), nil
}

// Commits lists the commits that have one parent and change the named folder, newest first. With a revision, it lists only that commit.
func (r *Repository) Commits(ctx context.Context, revision string) ([]string, error) {
	if revision != "" {
		hash, err := r.git(ctx, "rev-parse", "--verify", "--end-of-options", revision+"^{commit}")
		if err != nil {
			return nil, hint.Usagef("the repository has no commit %q", revision)
		}
		return strings.Fields(hash), nil
	}
	args := []string{"rev-list", "--min-parents=1", "--max-parents=1", "--full-history", "HEAD", "--"}
	if r.Folder != "." {
		args = append(args, r.Folder)
	}
	list, err := r.git(ctx, args...)
	if err != nil {
		return nil, hint.Usagef("the repository has no commits on its current branch")
	}
	return strings.Fields(list), nil
}

// Cautions tell of what the tasks will lack.
func (r *Repository) Cautions(ctx context.Context) (cautions []string) {
	if _, err := os.Stat(filepath.Join(r.dir, "shallow")); err == nil {
		cautions = append(cautions, "This is a shallow clone, so only its newest commits can be mined. git fetch --unshallow gets the others.")
	}
	if _, err := r.git(ctx, "cat-file", "-e", "HEAD:.gitmodules"); err == nil {
		cautions = append(cautions, "The tasks will lack the repository's submodules, so tests that need one are left out.")
	}
	if attributes, _ := r.git(ctx, "cat-file", "blob", "HEAD:.gitattributes"); strings.Contains(attributes, "filter=lfs") {
		cautions = append(cautions, "The tasks will have pointers in place of the files in Git LFS, so tests that need one are left out.")
	}
	return cautions
}

// Files lists the files of a commit. One that cannot be read reads as empty.
func (r *Repository) Files(ctx context.Context, commit string) (project.Files, error) {
	list, err := r.git(ctx, "ls-tree", "-r", "-z", commit)
	files := project.Files{}
	for entry := range strings.SplitSeq(list, "\x00") {
		about, name, _ := strings.Cut(entry, "\t")
		if fields := strings.Fields(about); len(fields) == 3 && fields[1] == "blob" {
			files[name] = func() []byte {
				text, _ := r.git(ctx, "cat-file", "blob", fields[2])
				return []byte(text)
			}
		}
	}
	return files, err
}

// Checkout writes those files of a commit into dir, or all of them if none is named.
func (r *Repository) Checkout(ctx context.Context, commit, dir string, names ...string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	which := "--"
	if len(names) == 0 {
		which = "--all"
	}
	if _, err := r.git(ctx, "read-tree", commit); err != nil {
		return err
	}
	_, err := r.git(ctx, append([]string{"--work-tree", dir, "checkout-index", "--force", which}, names...)...)
	return err
}
