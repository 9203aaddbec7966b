package install

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"lab/agents"
	"lab/internal/hint"
	"lab/internal/userfile"
)

// The limits on a local build.
const (
	maxLocalBytes = 4 << 30
	maxLocalFiles = 200_000
)

// tree is a set of the host's files, by the path that each is to have.
type tree struct {
	files map[string]string // where the file is now
	links map[string]string // what the link points to

	withheld []string // what the folder has, and no agent may see
}

// listLocal lists a local build, without what earlier builds of it left behind.
func listLocal(r agents.Recipe) (tree, error) {
	leftovers := map[string][]string{"npm": {"node_modules"}, "pypi": {".venv", "venv"}, "crate": {"target"}}
	return listTree(r.Source(), isPrivate, leftovers[r.Kind()]...)
}

var (
	secretFile = regexp.MustCompile(`^(?:\.env(?:\..*)?|.+\.env|\.envrc|\.netrc|\.npmrc|\.pypirc|\.git-credentials|\.ssh|\.aws|id_(?:rsa|ecdsa|ed25519))$`)
	sampleFile = regexp.MustCompile(`example|sample|template`)
	answerFile = regexp.MustCompile(`(?i)^(?:solution(?:\.sh)?|hidden|wrong|tests|verify\.(?:sh|py))$`)

	// privateFolders are known by a pair of names: tasks of each format, runs, and their reports.
	privateFolders = [][2]string{
		{"prompt.txt", "verify.sh"}, {"prompt.txt", "verify.py"}, {"prompt.txt", "task.toml"}, {"instruction.md", "task.toml"}, {".meta", ".docs"},
		{"run.json", "trials"}, {"run.json", ".lock"}, {"report.html", "connections.csv"},
	}
)

// isPrivate reports whether an entry of a local build holds answers, earlier runs or secrets.
func isPrivate(root, name string) bool {
	holdsAnswers := func(dir string) bool {
		entries, _ := os.ReadDir(dir) // a file has none
		has := func(name string) bool {
			return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.EqualFold(strings.TrimSpace(e.Name()), name) })
		}
		justBegun := len(entries) == 1 && has(".lock")
		return justBegun || slices.ContainsFunc(privateFolders, func(pair [2]string) bool { return has(pair[0]) && has(pair[1]) })
	}
	base := filepath.Base(name)
	return secretFile.MatchString(base) && !sampleFile.MatchString(base) || base == ".mining" || base == ".mined.json" ||
		answerFile.MatchString(name) && holdsAnswers(root) || holdsAnswers(filepath.Join(root, name))
}

// listTree lists a folder without the folders named in skip, or a single file. withhold may be nil.
func listTree(root string, withhold func(root, name string) bool, skip ...string) (tree, error) {
	t := tree{files: map[string]string{}, links: map[string]string{}}
	if userfile.IsRegular(root) {
		t.files[filepath.Base(root)] = root
		return t, nil
	}
	var size int64
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if d.IsDir() && (d.Name() == ".git" || d.Name() == "__pycache__" || slices.Contains(skip, name)) {
			return fs.SkipDir
		}
		if name != "." && withhold != nil && withhold(root, name) {
			t.withheld = append(t.withheld, name)
			if d.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := d.Info()
		switch {
		case err != nil:
		case d.Type() == fs.ModeSymlink:
			t.links[name], err = os.Readlink(filepath.Join(root, name))
		case d.Type().IsRegular():
			t.files[name] = filepath.Join(root, name)
			size += info.Size()
		}
		if size > maxLocalBytes || len(t.files)+len(t.links) > maxLocalFiles {
			return hint.With(hint.Usagef("%s is past the limit of %s or %s files", root, humanize.IBytes(maxLocalBytes), humanize.Comma(maxLocalFiles)),
				"name the folder that holds only the build")
		}
		return err
	})
	return t, err
}

// copyLocal writes a file as the jail is to have it, and returns its mode. A program is runnable
// whatever its mode, and a script loses the CRLF or byte-order mark that would
// keep Linux from starting it.
func copyLocal(to io.Writer, path string) (fs.FileMode, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	head, err := io.ReadAll(io.LimitReader(f, userfile.MaxSize))
	if err != nil {
		return 0, err
	}
	mode := fs.FileMode(0o644)
	text := userfile.Text(head)
	script := bytes.HasPrefix(text, []byte("#!"))
	if script || bytes.HasPrefix(head, []byte("\x7fELF")) || info.Mode()&0o100 != 0 {
		mode = 0o755
	}
	if (script || filepath.Ext(path) == ".sh") && info.Size() <= userfile.MaxSize && !bytes.Contains(text, []byte{0}) {
		head = text
	}
	_, err = io.Copy(to, io.MultiReader(bytes.NewReader(head), f))
	return mode, err
}

func (t tree) digest() (string, error) {
	sums := map[string]string{}
	for name, path := range t.files {
		h := sha256.New()
		mode, err := copyLocal(h, path)
		if err != nil {
			return "", err
		}
		sums[name] = fmt.Sprintf("%x %o", h.Sum(nil), mode)
	}
	return agents.Digest(sums, t.links), nil
}

// copyTo writes t below dir. Its folders are readable by everyone, since sandbox.Enter has set the umask.
func (t tree) copyTo(dir string) error {
	for _, name := range slices.Concat(slices.Collect(maps.Keys(t.files)), slices.Collect(maps.Keys(t.links))) {
		if err := os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o755); err != nil {
			return err
		}
	}
	for name, path := range t.files {
		f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err != nil {
			return err
		}
		mode, err := copyLocal(f, path)
		if err := errors.Join(err, f.Chmod(mode), f.Close()); err != nil {
			return err
		}
	}
	for name, target := range t.links {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// Inputs lists, by absolute path, the host's files that selecting and
// installing p reads, and the symbolic links that its local build keeps as links.
func Inputs(p *agents.Profile) (files, links []string, err error) {
	files = p.Inputs()
	if p.Recipe.Local() {
		build, err := listLocal(p.Recipe)
		if err != nil {
			return nil, nil, err
		}
		files = slices.AppendSeq(files, maps.Values(build.files))
		for _, name := range slices.Sorted(maps.Keys(build.links)) {
			links = append(links, filepath.Join(p.Recipe.Source(), name))
		}
	}
	slices.Sort(files)
	return slices.Compact(files), links, nil
}
