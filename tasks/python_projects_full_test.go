//go:build linux && full

package tasks

import (
	"archive/zip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/tools/txtar"

	"lab/sandbox/registry"
	"lab/tasks/internal/project"
)

// pythonTask prepares a task with the settings that mining would give a project.
func pythonTask(t *testing.T, archive, install string) *Task {
	t.Helper()
	files, text := project.Files{}, ""
	for _, f := range txtar.Parse([]byte(archive)).Files {
		files[f.Name] = func() []byte { return f.Data }
		text += "-- workspace/" + f.Name + " --\n" + string(f.Data)
	}
	s, err := project.Detect(files, nil, project.Request{Install: install})
	must(t, err)
	s.Tests.Names = []string{"test_app.py::test_app"}
	settings, err := toml.Marshal(s)
	must(t, err)
	return prepared(t, folder(t, text+"-- prompt.txt --\nMend it.\n-- task.toml --\n"+string(settings)+"-- setup.sh --\n"+s.Setup))
}

// privateIndex serves the package lab-private under /private, and makes /public the user's default index.
// Version 2 appears once released is set. Both mirror all other packages.
func privateIndex(t *testing.T, released *atomic.Bool) (url string) {
	mirror := httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = registry.PyPI.Scheme, registry.PyPI.Host, ""
		r.Out.URL.Path = strings.NewReplacer("/public/", "/simple/", "/private/", "/simple/").Replace(r.In.URL.Path)
	}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		switch {
		case !strings.HasPrefix(name, "lab-") && !strings.HasPrefix(name, "lab_"):
			mirror.ServeHTTP(w, r)
		case !strings.HasPrefix(r.URL.Path, "/private/"):
			t.Errorf("the public index was asked for %s", name)
			http.NotFound(w, r)
		case name == "lab-private":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprint(w, `<!DOCTYPE html><a href="lab_private-1-py3-none-any.whl">lab_private-1-py3-none-any.whl</a>`)
			if released.Load() {
				fmt.Fprint(w, `<a href="lab_private-2-py3-none-any.whl">lab_private-2-py3-none-any.whl</a>`)
			}
		case strings.HasSuffix(name, ".whl"):
			version := strings.Split(name, "-")[1]
			info, wheel := "lab_private-"+version+".dist-info/", zip.NewWriter(w)
			for _, file := range [][2]string{
				{"lab_private.py", "VERSION = " + version}, {info + "METADATA", "Metadata-Version: 2.1\nName: lab-private\nVersion: " + version + "\n"},
				{info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"},
				{info + "RECORD", fmt.Sprintf("lab_private.py,,\n%sMETADATA,,\n%[1]sWHEEL,,\n%[1]sRECORD,,\n", info)},
			} {
				entry, _ := wheel.Create(file[0]) // the client notices a broken wheel
				fmt.Fprint(entry, file[1])
			}
			wheel.Close()
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("PIP_INDEX_URL", server.URL+"/public")
	return server.URL + "/private"
}

func TestPythonProjectsAreInstalledByTheirOwnManagers(t *testing.T) {
	const (
		build = "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n"
		app   = "-- pyproject.toml --\n" + build + "[project]\nname = 'lab-app'\nversion = '1'\nrequires-python = '>=3.11'\n"
		code  = "-- core/pyproject.toml --\n" + build + `[project]
name = 'lab-core'
version = '1'
-- core/src/lab_core/__init__.py --
RATE = 0
-- src/lab_app/__init__.py --
from lab_core import RATE
-- test_app.py --
import importlib.metadata, lab_app, lab_private
def test_app():
    assert (lab_app.RATE, lab_private.VERSION, importlib.metadata.version("lab-app")) == (7, 1, "1")
`
	)
	for manager, manifest := range map[string]string{
		"uv": app + "dependencies = ['lab-private', 'lab-core']\n[tool.uv.workspace]\nmembers = ['core']\n[tool.uv.sources]\nlab-core = {workspace = true}\n" +
			"[[tool.uv.index]]\nurl = 'INDEX'\ndefault = true\n",
		"poetry": "-- pyproject.toml --\n[build-system]\nrequires = ['poetry-core']\nbuild-backend = 'poetry.core.masonry.api'\n[tool.poetry]\nname = 'lab-app'\nversion = '1'\n" +
			"[tool.poetry.dependencies]\npython = '^3.11'\nlab-private = '*'\nlab-core = {path = 'core'}\n[[tool.poetry.source]]\nname = 'ours'\nurl = 'INDEX'\n",
		"pdm": strings.NewReplacer("hatchling.build", "pdm.backend", "hatchling", "pdm-backend").Replace(app) +
			"dependencies = ['lab-private']\n[tool.pdm.dev-dependencies]\ntest = ['-e file:///${PROJECT_ROOT}/core#egg=lab-core']\n" +
			"[[tool.pdm.source]]\nname = 'pypi'\nurl = 'INDEX'\n",
		"pip": app + "-- requirements.txt --\n--index-url INDEX\nlab-private==1\n./core\n",
	} {
		t.Run(manager, func(t *testing.T) {
			var released atomic.Bool
			archive, command := strings.ReplaceAll(manifest, "INDEX", privateIndex(t, &released))+code, "pytest"
			if manager != "pip" {
				_, lock := acted(t, pythonTask(t, archive, manager+" lock"), false, "cat "+manager+".lock")
				archive, command = archive+"-- "+manager+".lock --\n"+lock, manager+" run pytest"
			}
			released.Store(true)
			_, output := acted(t, pythonTask(t, archive, ""), false, command+" || true\necho 'RATE = 7  # mended' >core/src/lab_core/__init__.py\n"+command+"\npytest")
			wantText(t, output, "1 failed", "1 passed")
		})
	}
}

func TestAPythonProjectWithCIsBuilt(t *testing.T) {
	task := pythonTask(t, `-- setup.py --
from setuptools import Extension, setup
setup(name="lab-fast", version="1", py_modules=[], ext_modules=[Extension("fast", ["fast.c"])], extras_require={"test": ["six"]})
-- fast.c --
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", "written in C"};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
`, "")
	_, output := acted(t, task, false, `python -c 'import fast, six; print(fast.__doc__)'`)
	wantText(t, output, "written in C")
}
