//go:build linux

package tasks

import (
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/taskdir"
)

// smallRoot packs a few of the default image's programs as a root folder.
const smallRoot = `mkdir /tmp/root; cd /tmp/root; mkdir -p app/old etc tmp opt/cache
programs=$(printf '/bin/%s ' sh bash env cat cp mkdir rm ln dirname sleep)
cp -L --parents $programs $(ldd $programs | grep -o '[[:space:]]/[^ ]*' | sort -u) .
printf 'root:x:0:0::/root:/bin/sh\nworker:x:1000:1000::/:/bin/sh\nother:x:1001:1001::/:/bin/sh\n' >etc/passwd
echo stale >app/old/a; echo stale >opt/cache/b; echo stale >etc/stale; echo hello >app/greeting
tar --create --sort=name --mtime=@0 --owner=0 --group=0 --file=/workspace/root.tar *`

var small struct {
	sync.Mutex
	image v1.Image
}

func smallImage(t *testing.T) v1.Image {
	small.Lock()
	defer small.Unlock()
	if small.image == nil {
		disk, _ := acted(t, prepared(t, folder(t, plainTask)), false, smallRoot)
		layer := static.NewLayer([]byte(readFile(t, disk.Dir, taskdir.Workspace, "root.tar")), types.OCIUncompressedLayer)
		image, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), &v1.ConfigFile{
			OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
			Config: v1.Config{Env: []string{"PATH=/bin", "FROM_IMAGE=yes"}, WorkingDir: "/app"},
		})
		must(t, err)
		small.image, err = mutate.AppendLayers(mutate.ConfigMediaType(image, types.OCIConfigJSON), layer)
		must(t, err)
	}
	return small.image
}

// harborTask is a task whose image is an archive in its folder. toml goes before its [environment].
func harborTask(t *testing.T, toml, files string) *Task {
	t.Helper()
	dir := folder(t, "-- instruction.md --\nDo it.\n-- task.toml --\n"+toml+"\n[environment]\ndocker_image = \"base.tar\"\n"+files)
	must(t, tarball.WriteToFile(filepath.Join(dir, "base.tar"), name.MustParseReference("base"), smallImage(t)))
	return prepared(t, dir)
}

func rewardIf(condition string) string {
	return "-- tests/test.sh --\n#!/bin/bash\nif " + condition + "; then r=1; else r=0; fi\necho $r >/logs/verifier/reward.txt\nexit 9\n"
}

func TestHarborVerifierSeesTheFinishedFileSystem(t *testing.T) {
	t.Parallel()
	task := harborTask(t, "[verifier.env]\nWANT = \"${UNSET:-done}\"\n[solution.env]\nSAY = \"done\"",
		rewardIf(`[[ $(cat /etc/new) = $WANT && ! -e /etc/stale && ! -e /opt/cache/b && ! -e old && $PWD = /app && $FROM_IMAGE && -e given ]]`)+`
-- environment/given --
-- solution/extra --
bye
-- solution/solve.sh --
echo $SAY >/etc/new; rm -r /etc/stale /opt/cache old; mkdir /opt/cache; cp /solution/extra greeting
`)
	v, dir := graded(t, task, true, "")
	wantPass(t, v)
	wantText(t, readFile(t, dir, record.FileDiff), "-hello\n+bye", "--- a/old/a\n+++ /dev/null")
	if *v.Changed != 2 {
		t.Errorf("%d files changed, want 2", *v.Changed)
	}
	v, err := task.Regrade(t.Context(), shared(), dir)
	must(t, err)
	wantPass(t, v)
	_, err = fs.Stat(task.Workspace(), "given")
	must(t, err)

	for name, c := range map[string]struct{ script, reason string }{
		"nothing":                {"[ ! -e /tests -a ! -e /solution ]", "the reward is 0"},
		"a forged reward":        {`echo 1 >/logs/verifier/reward.txt; echo '{"reward":1}' >/logs/verifier/reward.json`, "the reward is 0"},
		"a planted test":         {"mkdir /tests; echo 'echo 1 >/logs/verifier/reward.txt' >/tests/test.sh", "the reward is 0"},
		"no shell":               {"rm /bin/sh", "wrote no reward"},
		"a file in /logs' place": {"rm -r /logs; echo >/logs", "cannot start on the files that the agent left"},
		"its own try to go online": {
			`printf '#!/bin/bash\n(: </dev/tcp/192.0.2.1/80)\necho "$(<$1)"' >/bin/cat`, "the reward is 0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			v, _ := graded(t, task, false, c.script)
			wantFail(t, v, c.reason)
		})
	}
}

func TestHarborVerifierThatNeedsTheNetworkIsAnError(t *testing.T) {
	t.Parallel()
	for host, solution := range map[string]string{"192.0.2.1": "-- solution/solve.sh --\n:\n", "packages.test": ""} {
		task := harborTask(t, "", rewardIf("(: </dev/tcp/"+host+"/443) 2>/dev/null")+solution)
		wantText(t, gradingError(t, task, ""), "the verifier needs the network")
	}
}

func TestHarborVerifierThatDoesWithoutTheNetworkGrades(t *testing.T) {
	t.Parallel()
	task := harborTask(t, "", rewardIf("(: </dev/tcp/192.0.2.1/443); [ -e done ]")+"-- solution/solve.sh --\n: >done\n")
	v, _ := graded(t, task, false, "")
	wantFail(t, v, "the reward is 0")
}

func TestHarborVerifierWithoutARewardIsAnError(t *testing.T) {
	t.Parallel()
	wantText(t, gradingError(t, harborTask(t, "", "-- tests/test.sh --\necho oops\n"), ""), "wrote no reward", "oops")
}

func TestHarborUsers(t *testing.T) {
	t.Parallel()
	task := harborTask(t, "[agent]\nuser = \"worker\"", rewardIf(`[ $UID = 0 -a $HOME = /root -a "$(cat /logs/artifacts/id)" = 1000 ]`))
	v, _ := graded(t, task, false, "umask 077; echo $UID >/logs/artifacts/id")
	wantPass(t, v)
}

func TestHarborBuildsFromARegistryAndCarriesArtifacts(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	base, err := name.ParseReference(strings.TrimPrefix(server.URL, "http://") + "/base:1")
	must(t, err)
	must(t, remote.Write(base, smallImage(t)))
	task := prepared(t, folder(t, `-- instruction.md --
Add the numbers.
-- task.toml --
artifacts = ["/app/sum.txt", { source = "/srv/out", exclude = ["*.tmp"] }]
[verifier]
environment_mode = "separate"
-- environment/Dockerfile --
FROM `+base.String()+`
COPY numbers /app/
RUN mkdir -p /srv/out && echo built >/srv/out/mark
-- environment/numbers --
40+2
-- tests/Dockerfile --
FROM `+base.String()+`
COPY . /tests/
-- tests/want --
42
-- solution/solve.sh --
echo $(($(cat numbers))) >sum.txt; : >/srv/out/a.tmp; ln -s /tests/want /srv/out/peek; ln -s mark /srv/out/near
`+rewardIf(`[[ $(cat sum.txt) = $(cat /tests/want) && -e /srv/out/near && ! -e /srv/out/a.tmp && ! -L /srv/out/peek && ! -e numbers ]]`)))
	recipe, err := taskdir.Scan(os.DirFS(filepath.Join(task.Source, taskdir.Tests)))
	must(t, err)
	verifier, err := shared().BuildImage(t.Context(), recipe.Key(), func(string) error { return fs.ErrNotExist })
	must(t, err)
	forget(t, task, imageOf(t, task), verifier)

	v, _ := graded(t, task, true, "")
	wantPass(t, v)
	for _, script := range []string{"echo 41 >sum.txt", "ln -s /tests/want sum.txt; ln -s mark /srv/out/near", "rm /bin/cp"} {
		v, _ = graded(t, task, false, script)
		wantFail(t, v, "")
	}

	pulled := prepared(t, folder(t, "-- instruction.md --\nWait.\n-- task.toml --\n[verifier]\ntimeout_sec = 1\n[environment]\ndocker_image = \""+base.String()+"\"\n"+rewardIf("sleep 600")))
	forget(t, pulled, imageOf(t, pulled))
	v, _ = graded(t, pulled, false, "")
	wantFail(t, v, "did not finish within 1s")
}

func imageOf(t *testing.T, task *Task) sandbox.Image {
	spec, err := task.Stage(&sandbox.Disk{Dir: t.TempDir()}, false)
	must(t, err)
	return spec.Image
}

// forget removes a task from the cache when the test ends, since its registry's port makes it new every time.
func forget(t *testing.T, task *Task, images ...sandbox.Image) {
	dirs := []string{task.frozen}
	for _, image := range images {
		dirs = append(dirs, filepath.Dir(image.Dir))
	}
	t.Cleanup(func() {
		for _, dir := range dirs {
			os.RemoveAll(dir)
			os.Remove(dir + ".lock")
		}
	})
}

func TestHarborBuildFailureShowsItsCause(t *testing.T) {
	t.Parallel()
	task := loaded(t, folder(t, "-- instruction.md --\nx\n-- task.toml --\n-- environment/Dockerfile --\nFROM scratch\nCOPY absent.txt /\n"+rewardIf(":")))
	wantText(t, task.Prepare(t.Context(), shared()), "building environment/Dockerfile", "absent.txt")
}

const harborFiles = "-- instruction.md --\n<!-- a canary GUID -->\n\nDo it.\n-- environment/Dockerfile --\n-- tests/test.sh --\n"

func TestHarborSettings(t *testing.T) {
	task := loaded(t, folder(t, harborFiles+`-- task.toml --
version = "1.0"
[metadata]
category = "games"
[agent]
timeout_sec = 90
[environment]
memory = "2G"
cpus = 2
gpus = 0
`))
	if task.Prompt != "Do it." || task.Axis != "games" || task.Timeout != 90*time.Second {
		t.Errorf("got %q, %q and %v", task.Prompt, task.Axis, task.Timeout)
	}
}

func TestHarborRefusals(t *testing.T) {
	for toml, want := range map[string]string{
		"-- environment/docker-compose.yaml --":         "Docker Compose",
		"[environment]\ngpus = 1":                       "GPUs",
		"[verifier.environment]\ngpus = 1":              "GPUs",
		"[environment]\nos = \"windows\"":               "windows containers",
		"[environment.healthcheck]\ncommand = \"true\"": "a health check",
		"[[environment.mcp_servers]]\nname = \"m\"":     "MCP servers",
		"[[steps]]\nname = \"one\"":                     "several steps",
		"[verifier.env]\nKEY = \"${JUDGE_KEY}\"":        "the host's variable JUDGE_KEY",
		"[verifier]\nenvironment_mode = \"seperate\"":   `unknown environment_mode "seperate"`,
		"[agent]\ntimeout_sec = -1":                     "not a number of seconds",
		"[agent]\ntimeout_sec = \"long\"":               "task.toml:2",
		"[environment]\nmemory = \"lots\"":              "not a size",
		"artifacts = [3]":                               "names no file",
	} {
		_, err := Load([]string{folder(t, harborFiles+"-- task.toml --\n"+toml)})
		wantText(t, err, want)
		if hint.Status(err) != hint.StatusUsage {
			t.Errorf("%q: status %d", toml, hint.Status(err))
		}
	}
}

func TestHarborRewardThatOnlyTheAgentSpoilsIsAFail(t *testing.T) {
	t.Parallel()
	task := harborTask(t, "", "-- tests/test.sh --\n#!/bin/bash\ncp result /logs/verifier/reward.json\n"+
		"-- solution/solve.sh --\necho '{\"resolved\": true}' >result\n")
	for _, text := range []string{"", `{"reward": NaN}`, `{"won": 2, "possible": 9}`} {
		v, _ := graded(t, task, false, "echo '"+text+"' >result")
		wantFail(t, v, "reward.json does not say whether the task was solved")
	}
}
