package registry

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	fileIndex    = "recording.json"
	mostRecorded = 4 << 30 // bytes
	mostSent     = 8 << 20 // of a request's body
	mostInPage   = 1 << 30
)

// ErrNotRecorded is what a replay says of a request that was not made while recording.
var ErrNotRecorded = errors.New("it was not recorded when the task was prepared")

// keptHeaders are those that a client needs. No other is stored, since it could hold a cookie.
var keptHeaders = []string{"Content-Type", "Content-Encoding", "Content-Disposition", "Location", "Last-Modified"}

// A Recording is a folder of replies, each body in a file that its digest names.
// It is a transport that answers from those, and has no way to dial.
type Recording struct {
	Env      []string         // pointed the clients at the registries
	Replies  map[string]reply // by request
	Complete bool             // no request failed
	StandIns []string         `json:",omitempty"` // for the tokens in the registries' URLs

	dir  string
	mu   sync.Mutex
	size int64
}

type reply struct {
	Status int
	Header http.Header
	Body   string // its file
	Length int64
}

// OpenRecording reads a folder that [Recording.Save] has finished.
func OpenRecording(dir string) (*Recording, error) {
	data, err := os.ReadFile(filepath.Join(dir, fileIndex))
	if err != nil {
		return nil, err
	}
	r := &Recording{dir: dir}
	return r, json.Unmarshal(data, r)
}

// Record returns an empty recording in dir, and a transport that fills it.
func (s *Settings) Record(dir string) (*Recording, http.RoundTripper) {
	r := &Recording{Env: s.Env(), Replies: map[string]reply{}, Complete: true, dir: dir}
	for _, token := range s.tokens.secrets {
		r.StandIns = append(r.StandIns, standInFor(token))
	}
	return r, recorder{r, s.Transport(), &signedLinks{}}
}

// Save finishes the folder.
func (r *Recording) Save() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	data, err := json.Marshal(r)
	return errors.Join(err, os.WriteFile(filepath.Join(r.dir, fileIndex), data, 0o644))
}

// Digest identifies the replies. It is empty if there are none.
func (r *Recording) Digest() string {
	if len(r.Replies) == 0 {
		return ""
	}
	data, _ := json.Marshal(r.Replies) // plain data, with sorted keys
	return fmt.Sprintf("sha256:%x", sha256.Sum256(data))
}

// requestKey leaves the body readable. Registries answer one URL in several formats, so Accept counts.
func (r *Recording) requestKey(req *http.Request) (string, error) {
	target := *req.URL
	target.User, target.Host = nil, address(req.URL)
	hidden := urlPiece.ReplaceAllStringFunc(target.String(), func(piece string) string { // a lock file may hold the token itself
		if slices.Contains(r.StandIns, standInFor(piece)) {
			return standInFor(piece)
		}
		return piece
	})
	key := fmt.Sprintf("%s %s %s", req.Method, hidden, req.Header.Get("Accept"))
	if req.Body == nil || req.Body == http.NoBody {
		return key, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, req.Body, mostSent))
	req.Body = io.NopCloser(bytes.NewReader(body))
	if len(body) > 0 {
		key += fmt.Sprintf(" %x", sha256.Sum256(body))
	}
	return key, err
}

// RoundTrip replays.
func (r *Recording) RoundTrip(req *http.Request) (*http.Response, error) {
	key, err := r.requestKey(req)
	if err != nil {
		return nil, err
	}
	return r.replay(key, req)
}

func (r *Recording) replay(key string, req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	stored, ok := r.Replies[key]
	r.mu.Unlock()
	if !ok {
		return nil, ErrNotRecorded
	}
	body, err := os.OpenInRoot(r.dir, stored.Body) // a recording may come from a stranger's bundle
	if err != nil {
		return nil, err
	}
	header := http.Header{"Content-Length": {fmt.Sprint(stored.Length)}}
	maps.Copy(header, stored.Header)
	return &http.Response{
		StatusCode: stored.Status, Status: fmt.Sprint(stored.Status, " ", http.StatusText(stored.Status)), ProtoMajor: 1, ProtoMinor: 1,
		Header: header, Body: body, ContentLength: stored.Length, Request: req,
	}, nil
}

// A recorder fetches what is not yet recorded, and then replays it, so that a client sees the same both times.
type recorder struct {
	*Recording
	next  http.RoundTripper
	links *signedLinks
}

func (r recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	key, err := r.requestKey(req)
	if err != nil {
		return nil, err
	}
	if known, err := r.replay(key, req); err == nil {
		return known, nil
	}
	stored, err := r.fetch(key, req)
	r.mu.Lock()
	if err == nil {
		r.Replies[key] = stored
	} else if req.Context().Err() == nil {
		r.Complete = false
	}
	r.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return r.replay(key, req)
}

func (r recorder) fetch(key string, req *http.Request) (reply, error) {
	req = req.Clone(req.Context())
	for _, name := range []string{"Range", "If-Range", "If-Modified-Since", "If-None-Match", "Accept-Encoding"} {
		req.Header.Del(name) // a whole reply serves any later client
	}
	got, err := r.pastSigned(req)
	if err != nil {
		return reply{}, err
	}
	defer got.Body.Close()
	if got.StatusCode >= http.StatusInternalServerError || got.StatusCode == http.StatusTooManyRequests {
		return reply{}, fmt.Errorf("the server answered %s", got.Status)
	}
	stored := reply{Status: got.StatusCode, Header: http.Header{}}
	for _, name := range keptHeaders {
		if value := got.Header.Get(name); value != "" {
			stored.Header.Set(name, value)
		}
	}
	var body io.Reader = got.Body
	if kind := got.Header.Get("Content-Type"); pageType.MatchString(kind) {
		page, err := io.ReadAll(http.MaxBytesReader(nil, got.Body, mostInPage))
		if err != nil {
			return reply{}, err
		}
		if utf8.Valid(page) { // else it is an archive with a wrong type
			page = r.links.hide(key, page, strings.Contains(kind, "json"))
		}
		body = bytes.NewReader(page)
	}
	stored.Body, stored.Length, err = r.store(body)
	if req.Method == http.MethodHead {
		stored.Length = max(got.ContentLength, 0)
	}
	return stored, err
}

// pastSigned follows each redirect that adds a query or a login to the URL. That may be a signature, which is not to be stored.
func (r recorder) pastSigned(req *http.Request) (*http.Response, error) {
	signed := r.links.restore(req) // so a later address may repeat the signature
	for range 10 {
		got, err := r.next.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		to, err := req.URL.Parse(got.Header.Get("Location"))
		if err != nil || got.StatusCode/100 != 3 || got.Header.Get("Location") == "" {
			got.Header.Del("Location")
			return got, nil //nolint:nilerr // it is no redirect
		}
		signed = signed || to.User != nil || to.RawQuery != "" && to.RawQuery != req.URL.RawQuery
		if !signed {
			return got, nil
		}
		got.Body.Close()
		if req.Method != http.MethodGet && req.Method != http.MethodHead {
			return nil, errors.New("it leads to a signed address, which lab does not record")
		}
		req = req.Clone(req.Context())
		req.URL, req.Header = to, http.Header{"Accept": req.Header["Accept"], "User-Agent": req.Header["User-Agent"]}
		if password, ok := to.User.Password(); ok {
			req.SetBasicAuth(to.User.Username(), password)
		}
	}
	return nil, errors.New("it is redirected too many times")
}

// store writes a body. Many tasks download the same, so a file that a recording beside this one has is shared.
func (r recorder) store(body io.Reader) (name string, length int64, err error) {
	f, err := os.CreateTemp(r.dir, "body-")
	if err != nil {
		return "", 0, err
	}
	defer os.Remove(f.Name())
	sum := sha256.New()
	length, err = io.Copy(io.MultiWriter(f, sum), io.LimitReader(body, mostRecorded+1))
	if err = errors.Join(err, f.Chmod(0o644), f.Close()); err != nil {
		return "", 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.size += length; r.size > mostRecorded {
		return "", 0, errors.New("the recording has passed its limit of 4 GiB")
	}
	name = fmt.Sprintf("%x", sum.Sum(nil))
	siblings, _ := fs.Glob(os.DirFS(filepath.Dir(r.dir)), "*/"+name) // the pattern is valid
	if len(siblings) > 0 && os.Link(filepath.Join(filepath.Dir(r.dir), siblings[0]), filepath.Join(r.dir, name)) == nil {
		return name, length, nil
	}
	return name, length, os.Rename(f.Name(), filepath.Join(r.dir, name))
}
