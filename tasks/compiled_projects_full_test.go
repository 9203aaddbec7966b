//go:build linux && full

package tasks

import (
	"testing"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/tools/txtar"

	"lab/tasks/internal/project"
)

// withDetectedSettings returns the folder of a task that has the settings which mining would give the repository.
func withDetectedSettings(t *testing.T, repository string, touched []string, names ...string) string {
	t.Helper()
	task, files := txtar.Parse([]byte("-- prompt.txt --\nMend it.\n")), project.Files{}
	for _, f := range txtar.Parse([]byte(repository)).Files {
		files[f.Name] = func() []byte { return f.Data }
		task.Files = append(task.Files, txtar.File{Name: "workspace/" + f.Name, Data: f.Data})
	}
	s, err := project.Detect(files, touched, project.Request{})
	must(t, err)
	s.Tests.Names = names
	settings, err := toml.Marshal(s)
	must(t, err)
	task.Files = append(task.Files, txtar.File{Name: "task.toml", Data: settings}, txtar.File{Name: "setup.sh", Data: []byte(s.Setup)})
	return folder(t, string(txtar.Format(task)))
}

func TestDetectedGoWorkspace(t *testing.T) {
	t.Parallel()
	task := prepared(t, withDetectedSettings(t, `-- go.work --
go 1.26.8
use ./a
use ./b
-- a/go.mod --
module corp.test/a
go 1.22
require corp.test/b v0.0.0
-- a/go.sum --
-- a/a_test.go --
package a

import (
	"runtime"
	"testing"

	"corp.test/b"
)

func TestTwo(t *testing.T) {
	if b.Two() != 2 || runtime.Version() != "go1.26.8" {
		t.Fail()
	}
}
-- b/go.mod --
module corp.test/b
go 1.22
-- b/b.go --
package b

// int two() { return 3; }
import "C"

func Two() int { return int(C.two()) }
`, []string{"a/a_test.go", "b/b.go"}, "corp.test/a.TestTwo"))
	v, _ := graded(t, task, false, "")
	wantFail(t, v, "TestTwo failed")
	v, _ = graded(t, task, false, "sed -i 's/return 3/return 2/' b/b.go; go test ./a")
	wantPass(t, v)
}

func TestDetectedCargoWorkspace(t *testing.T) {
	t.Parallel()
	const repository = `-- Cargo.toml --
[package]
name = "top"
version = "0.0.1"
edition = "2021"
[workspace]
members = ["itoa", "user"]
-- src/lib.rs --
pub const TWO: u8 = 3;
-- tests/same.rs --
#[test]
fn two() { assert_eq!(top::TWO, 2); }
-- itoa/Cargo.toml --
[package]
name = "itoa"
version = "0.0.1"
edition = "2021"
-- itoa/src/lib.rs --
pub const TWO: u8 = 3;
-- itoa/tests/same.rs --
#[test]
fn two() { assert_eq!(itoa::TWO, 2); }
-- user/Cargo.toml --
[package]
name = "user"
version = "0.0.1"
[dependencies]
itoa = "1"
-- user/src/lib.rs --
`
	task := prepared(t, withDetectedSettings(t, repository, []string{"src/lib.rs", "itoa/src/lib.rs"}, "top/same::two", "itoa/same::two"))
	v, _ := graded(t, task, false, "sed -i s/3/2/ src/lib.rs")
	wantFail(t, v, "the test itoa/same::two failed")
	v, _ = graded(t, task, false, `sed -i s/3/2/ src/lib.rs itoa/src/lib.rs; cargo test; test -z "$(find $CARGO_HOME -name 'itoa-1*')"`)
	wantPass(t, v)

	needsCopy := loaded(t, withDetectedSettings(t, repository, []string{"user/src/lib.rs", "itoa/src/lib.rs"}, "itoa/same::two"))
	wantText(t, needsCopy.Prepare(t.Context(), shared()), "the tests need a published copy of itoa")
}

func TestCargoCommandsAsTyped(t *testing.T) {
	const files = `-- workspace/Cargo.toml --
[package]
name = "calc"
version = "0.0.1"
-- workspace/src/main.rs --
fn main() { assert_eq!(std::env::args().count(), 1); }
#[test]
fn first() { panic!() }
-- workspace/tests/later.rs --
#[test]
fn second() { panic!() }
`
	gradeTyped(t, `toolchains = ["rust=1.90"]`, "cargo", "later::second", files, "cargo run && cargo +stable test --workspace")
}
