package project

import (
	"fmt"
	"strings"
	"testing"
)

func TestPythonsVersion(t *testing.T) {
	for allowed, want := range map[string]string{
		"": "3.11", ">=3.8": "3.11", ">=3.13": "3.13", ">=3.8, <3.11": "3.10", "^3.12": "3.12", "^3.7": "3.11", "~3.9": "3.9", "~=3.9": "3.11",
		"~=3.9.2": "3.9", "==3.10.*": "3.10", "==3.12.4": "3.12.4", "~2.7 || ^3.12": "3.12", ">=2.7,!=3.11.*,<4": "3.12", ">=3.12.1,<4.0": "3.12",
	} {
		for _, form := range []string{"[project]\r\nname = 'a'\r\nrequires-python = %q", "\ufeff[tool.poetry.dependencies]\npython = %q"} {
			s, err := Detect(filesOf(map[string]string{"pyproject.toml": fmt.Sprintf(form, allowed)}), nil, Request{})
			if err != nil || s.Toolchains[0] != "python="+want {
				t.Errorf("%q gave %v, %v; want %s", allowed, s.Toolchains, err, want)
			}
		}
	}
	s, err := Detect(filesOf(map[string]string{"api/setup.py": "python_requires='>=3.12'", ".python-version": "\ufeff# pinned\r\n3.13.1\r\n"}), nil, Request{})
	if err != nil || s.Toolchains[0] != "python=3.13" {
		t.Errorf("with a pinned version, got %v, %v", s.Toolchains, err)
	}
}

func TestOnlyTouchedMembersOfAUVWorkspaceRun(t *testing.T) {
	files := filesOf(map[string]string{
		"pyproject.toml":        "[tool.uv.workspace]\nmembers = ['libs/*', 'libs/a/inner']\nexclude = ['libs/old']",
		"libs/a/pyproject.toml": "", "libs/a/inner/pyproject.toml": "", "libs/b/pyproject.toml": "", "libs/old/pyproject.toml": "",
	})
	for touched, want := range map[string]string{
		"libs/b/b.py uv.lock README.md": "PYTEST ./libs/b",
		"libs/a/a.py libs/b/b.py":       "{ status=0; PYTEST --ignore=libs/a/inner ./libs/a || status=$?; PYTEST ./libs/b || status=$?; exit $status; }",
		"app.py":                        "PYTEST --ignore=libs/a --ignore=libs/a/inner --ignore=libs/b",
	} {
		s, err := Detect(files, strings.Fields(touched), Request{})
		if want = strings.ReplaceAll(want, "PYTEST", "python -m pytest --rootdir=."); err != nil || s.Tests.Command != want {
			t.Errorf("%s gave %q, %v; want %q", touched, s.Tests.Command, err, want)
		}
	}
}

func TestAPythonInstallSeesCodeOnlyIfItMust(t *testing.T) {
	const app = "[project]\nname = 'app'\n"
	for want, projects := range map[string][]map[string]string{
		"[pyproject.toml]":                 {{"pyproject.toml": app + "[tool.hatch.version]\npath = 'app.py'"}},
		"[requirements.txt more/base.txt]": {{"requirements.txt": "-r more/base.txt\r\n", "more/base.txt": "six\n-r ../requirements.txt"}},
		"[core/pyproject.toml pyproject.toml uv.lock]": {{
			"pyproject.toml": app, "core/pyproject.toml": "", "uv.lock": "[[package]]\nname = 'core'\nsource = {editable = 'core'}",
		}},
		"[*]": {
			{"setup.py": "setup(name='app')"},
			{"pyproject.toml": app + "dynamic = ['dependencies']"},
			{"requirements.txt": "-e libs/core"},
			{"api/pyproject.toml": "[tool.poetry.dependencies]\ncore = {path = '../core', develop = true}"},
		},
	} {
		for _, texts := range projects {
			if s, err := Detect(filesOf(texts), nil, Request{}); err != nil || fmt.Sprint(s.InstallFiles) != want {
				t.Errorf("%v gave %v, %v; want %s", texts, s.InstallFiles, err, want)
			}
		}
	}
}

func FuzzPython(f *testing.F) {
	f.Add("[project]\nname = 'a'\nrequires-python = '>=3.9'\n[tool.uv.workspace]\nmembers = ['**']", "uv.lock", "[[package]]\nsource = {editable = '.'}")
	f.Add("", "requirements.txt", "-i http://a.test\n-r requirements.txt")
	f.Fuzz(func(t *testing.T, manifest, name, text string) {
		files := filesOf(map[string]string{"pyproject.toml": manifest, name: text})
		s, err := python(Project{Files: files, Repository: files, Dir: ".", Touched: []string{name}})
		if err == nil && !strings.HasPrefix(s.Toolchains[0], "python=3.") {
			t.Errorf("got %v", s.Toolchains)
		}
	})
}
