package hub

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/elazarl/goproxy"
)

var (
	commit  = strings.Repeat("c", 40)
	toy     = Ref{Repo: "a/b"}
	names   = []string{"Q4/m #1-Q4_K_M-00001-of-00002.gguf", "Q4/m #1-Q4_K_M-00002-of-00002.gguf"}
	weights = [][]byte{bytes.Repeat([]byte("first "), 50_000), bytes.Repeat([]byte("second "), 50_000)}
)

// standIn is a hub that sends its files' readers to a store, as the real one does.
type standIn struct {
	store string
	fault func(w http.ResponseWriter, r *http.Request, data []byte) (handled bool)

	mu     sync.Mutex
	tokens map[string][]string // by host
	ranges []string
}

func (h *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tokens[r.Host] = slices.Compact(append(h.tokens[r.Host], r.Header.Get("Authorization")))
	switch name, resolve := strings.CutPrefix(r.URL.Path, "/a/b/resolve/"+commit+"/"); {
	case resolve:
		http.Redirect(w, r, fmt.Sprint(h.store, "/", slices.Index(names, name)), http.StatusFound)
	case r.URL.Path == "/api/models/a/b/revision/main":
		fmt.Fprintf(w, `{"sha":%q}`, commit)
	case r.URL.Path == "/api/models/a/b/tree/"+commit:
		const entry = `{"path":%q,"size":%d,"lfs":{"oid":"%x"}}`
		fmt.Fprintf(w, "["+entry+","+entry+"]",
			names[0], len(weights[0]), sha256.Sum256(weights[0]), names[1], len(weights[1]), sha256.Sum256(weights[1]))
	default:
		data := map[string][]byte{"/0": weights[0], "/1": weights[1]}[r.URL.Path]
		if r.Method == http.MethodGet {
			h.ranges = append(h.ranges, r.Header.Get("Range"))
			if h.fault != nil && h.fault(w, r, data) {
				return
			}
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func newStandIn(t *testing.T) *standIn {
	h := &standIn{tokens: map[string][]string{}}
	hub, store := httptest.NewServer(h), httptest.NewServer(h)
	t.Cleanup(hub.Close)
	t.Cleanup(store.Close)
	h.store = store.URL
	t.Setenv("MODEL_ENDPOINT", hub.URL)
	t.Setenv("HF_TOKEN", "from-the-variable")
	t.Setenv("HF_TOKEN_PATH", filepath.Join(t.TempDir(), "absent"))
	t.Setenv("LLAMA_CACHE", t.TempDir())
	retryPause = 0
	return h
}

func wantModel(t *testing.T, cache string) {
	t.Helper()
	for i, name := range names {
		path := filepath.Join(cache, "models--a--b", "snapshots", commit, name)
		data, _ := os.ReadFile(path)
		target, err := os.Readlink(path)
		if !bytes.Equal(data, weights[i]) || target != fmt.Sprintf("../../../blobs/%x", sha256.Sum256(weights[i])) {
			t.Errorf("%s has %d bytes, and links to %q: %v", name, len(data), target, err)
		}
	}
	if ref, err := os.ReadFile(filepath.Join(cache, "models--a--b", "refs", "main")); string(ref) != commit {
		t.Errorf("refs/main is %q: %v", ref, err)
	}
}

func sendHalf(w http.ResponseWriter, data []byte) {
	w.Header().Set("Content-Length", fmt.Sprint(len(data)))
	_, _ = w.Write(data[:len(data)/2])
	w.(http.Flusher).Flush()
}

func TestDownloadGoesOnAfterABreak(t *testing.T) {
	for _, how := range []string{"cut", "stalled", "interrupted"} {
		t.Run(how, func(t *testing.T) {
			h := newStandIn(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			h.fault = func(w http.ResponseWriter, r *http.Request, data []byte) bool {
				h.fault = nil
				sendHalf(w, data)
				if how != "cut" {
					<-r.Context().Done()
				}
				return true
			}
			if how == "stalled" {
				defer func(limit time.Duration) { stallLimit = limit }(stallLimit)
				stallLimit = 2 * time.Second
			}
			var log strings.Builder
			logf := func(format string, args ...any) { fmt.Fprintf(&log, format+"\n", args...) }
			if how == "interrupted" {
				_, err := toy.Fetch(ctx, func(format string, _ ...any) {
					if strings.HasPrefix(format, "[") {
						cancel()
					}
				})
				if _, cached := toy.Cached(); err == nil || cached {
					t.Fatalf("cached %t, %v", cached, err)
				}
			}
			first, err := toy.Fetch(t.Context(), logf)
			if cached, ok := toy.Cached(); err != nil || !ok || cached != first {
				t.Fatalf("fetched %s, cached %s: %v", first, cached, err)
			}
			wantModel(t, os.Getenv("LLAMA_CACHE"))
			if len(h.ranges) < 3 || h.ranges[1] == "" || !strings.Contains(log.String(), "[####################] 650 kB of 650 kB") {
				t.Errorf("ranges %q, log:\n%s", h.ranges, &log)
			}
			hub, store := strings.TrimPrefix(endpoint(), "http://"), strings.TrimPrefix(h.store, "http://")
			if !slices.Equal(h.tokens[hub], []string{"Bearer from-the-variable"}) || !slices.Equal(h.tokens[store], []string{""}) {
				t.Errorf("tokens: %q", h.tokens)
			}
		})
	}
}

func TestDamagedDownloadIsNotKept(t *testing.T) {
	h := newStandIn(t)
	h.fault = func(w http.ResponseWriter, _ *http.Request, data []byte) bool {
		_, _ = w.Write(bytes.ToUpper(data))
		return true
	}
	_, err := toy.Fetch(t.Context(), t.Logf)
	blobs, _ := os.ReadDir(filepath.Join(toy.dir(), "blobs"))
	if err == nil || !strings.Contains(err.Error(), "does not have the checksum") || len(blobs) > 0 {
		t.Errorf("%v, and the cache has %v", err, blobs)
	}
}

// Go reads the proxy and the certificates once, so the download is in a process of its own. As root, that is under sudo.
func TestDownloadThroughAProxy(t *testing.T) {
	if os.Getenv("LAB_TEST_FETCH") != "" {
		if _, err := toy.Fetch(t.Context(), t.Logf); err != nil {
			t.Fatal(err)
		}
		return
	}
	// The test server's certificate has these names. Only the proxy gives them an address, on loopback.
	h := &standIn{tokens: map[string][]string{}, store: "https://store.example.com"}
	hub := httptest.NewTLSServer(h)
	defer hub.Close()
	tunnels := goproxy.NewProxyHttpServer()
	tunnels.ConnectDial = func(network, _ string) (net.Conn, error) { return net.Dial(network, hub.Listener.Addr().String()) }
	proxy := httptest.NewServer(tunnels)
	defer proxy.Close()

	dir := t.TempDir()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hub.Certificate().Raw})
	for name, data := range map[string][]byte{"ca.pem": authority, "token": []byte("stored\r\n")} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	owner, err := user.Current()
	if os.Geteuid() == 0 {
		owner, err = user.Lookup("nobody")
	}
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = []string{
		"LAB_TEST_FETCH=1", "HF_ENDPOINT=https://example.com", "HF_HOME=" + dir, "SUDO_UID=" + owner.Uid,
		"HTTPS_PROXY=" + proxy.URL, "SSL_CERT_FILE=" + filepath.Join(dir, "ca.pem"),
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	wantModel(t, filepath.Join(dir, "hub"))
	h.mu.Lock()
	defer h.mu.Unlock()
	if got := fmt.Sprintf("%q", h.tokens); got != `map["example.com":["Bearer stored"] "store.example.com":[""]]` {
		t.Errorf("tokens: %s", got)
	}
	err = filepath.Walk(filepath.Join(dir, "hub"), func(path string, info fs.FileInfo, err error) error {
		if err == nil && fmt.Sprint(info.Sys().(*syscall.Stat_t).Uid) != owner.Uid {
			t.Errorf("%s does not belong to %s", path, owner.Username)
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}

func TestACachedVariantDoesNotStandInForAnother(t *testing.T) {
	newStandIn(t)
	usual := names
	defer func() { names = usual }()
	names = []string{"m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf"}
	for i, quant := range []string{"UD-Q4_K_M", "Q4_K_M"} {
		if file, err := (Ref{Repo: "a/b", Quant: quant}).Fetch(t.Context(), t.Logf); err != nil || filepath.Base(file) != names[i] {
			t.Errorf("%s is %s: %v", quant, file, err)
		}
	}
}
