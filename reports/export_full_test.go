//go:build full

package reports_test

import (
	"cmp"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"lab/reports"
	"lab/reports/internal/madeup"
)

// TestHarborAccepts needs a Python that has the harbor package: HARBOR_PYTHON, or else python3.
func TestHarborAccepts(t *testing.T) {
	paths, err := reports.Export(fixtureRun(t, madeup.Hostile), t.TempDir(), reports.Filter{}, io.Discard)
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	validate := func(paths ...string) (string, error) {
		const program = "import sys, pathlib; from harbor.models.trajectories import Trajectory\n" +
			"for path in sys.argv[1:]: Trajectory.model_validate_json(pathlib.Path(path).read_bytes())"
		// Harbor has telemetry, so it gets no network and none of the user's settings.
		cmd := exec.Command("unshare", append([]string{"--map-root-user", "--net", cmp.Or(os.Getenv("HARBOR_PYTHON"), "python3"), "-c", program}, paths...)...)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := validate(append(paths, "internal/atif/testdata/awkward.json")...); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	spoilt := filepath.Join(t.TempDir(), "spoilt.json")
	data, _ := os.ReadFile(paths[0])
	if err := os.WriteFile(spoilt, []byte(strings.Replace(string(data), `"step_id": 2`, `"step_id": 7`, 1)), 0o644); err != nil {
		t.Fatal(err)
	}
	if out, _ := validate(spoilt); !strings.Contains(out, "expected 2") {
		t.Errorf("the validator let a wrong step through: %s", out)
	}
}
