//go:build linux && full

package tasks

import "testing"

// pip bundles tomli, in the image, in the toolchain and in the environment. Poetry itself needs tomlkit.
func TestNoPublishedCopyOfAPythonProjectIsInTheJail(t *testing.T) {
	for name, manifest := range map[string]string{
		"tomli":   "[project]\nname = 'tomli'\nversion = '1'\n",
		"tomlkit": "[tool.poetry]\nname = 'tomlkit'\nversion = '1'\n[tool.poetry.dependencies]\npython = '^3.11'\n",
	} {
		task := pythonTask(t, "-- pyproject.toml --\n"+manifest+"-- "+name+"/__init__.py --\n", "")
		_, found := acted(t, task, false, "find /usr /opt /workspace -path '*/"+name+"/*.py'")
		if want := "/workspace/" + name + "/__init__.py\n"; found != want {
			t.Errorf("found:\n%s", found)
		}
	}
}
