//go:build linux

package tasks

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"lab/lab/record"
	"lab/sandbox"
)

// viaProxy is "get URL" for an image without curl. It prints the whole reply.
const viaProxy = `get() { local p=${http_proxy#http://}; exec 3<>/dev/tcp/${p%:*}/${p#*:}
printf 'GET %s HTTP/1.0\r\n\r\n' "$1" >&3; cat <&3; }
`

func TestAReplayingVerifierReachesNothingOutside(t *testing.T) {
	const password = "a-password-of-the-user"
	var toRegistry, toStranger atomic.Int32
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		toRegistry.Add(1)
		if _, got, _ := r.BasicAuth(); got == password {
			_, _ = io.WriteString(w, "the-test-runner")
		}
	}))
	defer registry.Close()
	stranger := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { toStranger.Add(1) }))
	defer stranger.Close()
	t.Setenv("PIP_INDEX_URL", "http://me:"+password+"@"+registry.Listener.Addr().String()+"/simple")

	// The agent's file "more" runs in the verifier's jail, as code under test does.
	task := harborTask(t, "", `-- solution/solve.sh --
: >done
-- tests/test.sh --
#!/bin/bash
`+viaProxy+`export -p; get `+stranger.URL+`/early
[ ! -e more ] || . ./more
r=0; [[ $(get $PIP_INDEX_URL/runner) = *the-test-runner* && -e done ]] && r=1
echo $r >/logs/verifier/reward.txt
`)
	image := imageOf(t, task).Digest
	recording, _ := sandbox.Lookup("verifier-downloads", task.files.Key(image, image, "1"))
	forget(t, task, sandbox.Image{Dir: filepath.Join(recording, "any")})
	if toRegistry.Load() != 1 || !strings.HasPrefix(task.Record().Install.Downloads, "sha256:") {
		t.Fatalf("recording made %d requests, and the record has %+v", toRegistry.Load(), task.Record().Install)
	}

	more := fmt.Sprintf("get %s/simple/new; get %s/late; (: >/dev/tcp/%s)", registry.URL, stranger.URL, strings.Replace(stranger.Listener.Addr().String(), ":", "/", 1))
	v, dir := graded(t, task, true, "echo '"+more+"' >more")
	wantPass(t, v)
	log := readFile(t, dir, record.FileVerifyLog)
	wantText(t, log, "/simple/new: it was not recorded", "Connection refused")
	if toRegistry.Load() != 1 || toStranger.Load() != 0 {
		t.Errorf("the registry got %d requests, want 1; the other listener got %d, want none", toRegistry.Load(), toStranger.Load())
	}
	files, err := os.ReadDir(recording)
	must(t, err)
	for _, f := range files {
		log += readFile(t, recording, f.Name())
	}
	if strings.Contains(log, password) {
		t.Error("the password is in the verifier's environment or in the recording")
	}
	v, _ = graded(t, task, false, "")
	wantFail(t, v, "the reward is 0")
}

func TestAServerThatTheAgentLeftRunsForTheVerifier(t *testing.T) {
	t.Parallel()
	task := harborTask(t, "", `-- solution/solve.sh --
(until [ -e ask ]; do sleep .05; done; echo "pong" /tests/* /logs/verifier/* >reply; sleep 600) >/dev/null 2>&1 &
`+rewardIf(`: >ask; for i in {1..40}; do [ -s reply ] || sleep .05; done; [[ $(cat reply) = 'pong /tests/* /logs/verifier/*' ]]`))
	proofs, err := task.Check(t.Context(), shared())
	must(t, err)
	if len(proofs) != 2 || proofs[0].Problem+proofs[1].Problem != "" || !proofs[1].Verdict.Live {
		t.Errorf("got %+v", proofs)
	}
}

func TestAMissingTestRunnerIsAnError(t *testing.T) {
	t.Parallel()
	wantText(t, gradingError(t, harborTask(t, "", rewardIf("pytest /tests")), ""), "test runner is missing", "pytest")
}
