package history

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lab/tasks/internal/project"
)

// absent stands for the contents of a file that a commit removes.
const absent = "(absent)"

type testRepository struct {
	*Repository
	t    *testing.T
	work string
}

func newRepository(t *testing.T) testRepository {
	r := testRepository{&Repository{dir: t.TempDir()}, t, t.TempDir()}
	r.run("init", "--bare")
	return r
}

func (r testRepository) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r testRepository) run(args ...string) string {
	r.t.Helper()
	out, err := r.git(r.t.Context(), append([]string{"-c", "user.name=A", "-c", "user.email=a@example.test"}, args...)...)
	r.check(err)
	return strings.TrimSpace(out)
}

func (r testRepository) commit(message string, files map[string]string) string {
	for name, text := range files {
		if file := filepath.Join(r.work, name); text == absent {
			r.check(os.Remove(file))
		} else {
			r.check(errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o644)))
		}
	}
	r.run("--work-tree", r.work, "add", "--all", "--force")
	r.run("--work-tree", r.work, "commit", "--allow-empty", "-m", message)
	return r.run("rev-parse", "HEAD")
}

// task writes a commit's task, and returns its files.
func (r testRepository) task(hash string) (*Change, map[string]string) {
	change, err := r.Read(r.t.Context(), hash, project.Request{})
	r.check(err)
	dir, files := r.t.TempDir(), map[string]string{}
	r.check(change.Write(r.t.Context(), dir))
	r.check(fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(data)
		return err
	}))
	return change, files
}
