package project

import (
	"fmt"
	"strings"
	"testing"
)

func TestAPackageWithASourceIsNotLookedUp(t *testing.T) {
	const core = "[project]\nname = 'Our_Core'\nversion = '1.2'\ndependencies = ['six']\n[project.optional-dependencies]\nfast = ['ujson']\n"
	fromFolder := []string{"stand_in our_core 1.2\n", "check editables pytest setuptools six ujson wheel --constraint", "--yes our-core", "/workspace:/workspace/libs/core/src", "--editable ./libs/core "}
	const app = "[project]\nname = 'app'\ndependencies = ['our-core[fast]>=1']\n"
	for root, wants := range map[string][]string{
		app + "[tool.uv.workspace]\nmembers = ['libs/*']\n[tool.uv.sources]\nour-core = {workspace = true}":        fromFolder,
		app + "[tool.uv.sources]\nour_core = [{path = './libs/core/', editable = true}]":                           fromFolder,
		"[project]\nname = 'app'\ndependencies = ['our-core[fast] @ file:///${PROJECT_ROOT}/libs/core']":           fromFolder,
		app + "[tool.pdm.dev-dependencies]\ndev = ['-e file:///${PROJECT_ROOT}/libs/core#egg=our-core']":           fromFolder,
		"[tool.poetry]\nname = 'app'\n[tool.poetry.dependencies]\nour-core = {path = 'libs/core'}":                 {"stand_in our_core 1.2\n", "setuptools six wheel --constraint"},
		"[tool.uv.workspace]\nmembers = ['libs/**']":                                                               {"setuptools six wheel --constraint", "--editable ./libs/core "},
		app + "[tool.uv.sources]\nour-core = {path = '../elsewhere'}":                                              {"stand_in our_core 999\n"},
		app + "[tool.uv.sources]\nour-core = {path = 'core-1-py3-none-any.whl'}":                                   {"'our-core @ file:///workspace/core-1-py3-none-any.whl'", "[core-1-py3-none-any.whl]"},
		app + "[tool.uv.sources]\nour-core = {git = 'https://a.test/b', tag = 'v1', subdirectory = 'c'}":           {"'our-core @ git+https://a.test/b@v1#subdirectory=c'", "'our-core[fast] @ git+https://a.test/b@v1#subdirectory=c'", "--constraint"},
		app + "[tool.uv.sources]\nour-core = {index = 'a'}\n[[tool.uv.index]]\nname = 'a'\nurl = 'https://a.test'": {"--no-deps --index-url https://a.test 'our-core>=1'\n"},
	} {
		s, err := Detect(filesOf(map[string]string{
			"pyproject.toml": root, "libs/core/pyproject.toml": core, "libs/core/src/our_core/__init__.py": "", "core-1-py3-none-any.whl": "",
		}), []string{"app.py"}, Request{})
		got := fmt.Sprintln(s.Install, s.InstallFiles, s.Env, s.Setup, err)
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("with:\n%s\n%q is not in:\n%s", root, want, got)
			}
		}
	}
}
