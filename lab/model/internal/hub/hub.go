// Package hub finds a GGUF model of a Hugging Face repository: in the user's
// model cache, or else on the hub, from which it downloads it into that cache.
package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"lab/internal/hint"
	"lab/internal/home"
)

// Prefix starts a reference.
const Prefix = "hf:"

// ErrUnreachable says that the hub gave no answer about a repository.
var ErrUnreachable = errors.New("the model hub cannot be reached")

const defaultQuant = "Q4_K_M"

var (
	reference = regexp.MustCompile(`^hf:(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?$`)
	part      = regexp.MustCompile(`-\d{5}-of-\d{5}\.gguf$`)
	sidecar   = regexp.MustCompile(`mmproj|imatrix|^(mtp|eagle3|dflash|dspark)-`) // not models by themselves
)

// Ref names a repository and, if the user chose one, a quantisation.
type Ref struct{ Repo, Quant string }

// Parse reads hf:OWNER/REPO[:QUANT].
func Parse(text string) (Ref, error) {
	m := reference.FindStringSubmatch(text)
	if m == nil {
		return Ref{}, hint.With(hint.Usagef("%q does not name a Hugging Face model", text),
			"write hf:OWNER/REPO:QUANT, such as hf:ggml-org/Qwen3.8-27B-GGUF:Q4_K_M")
	}
	return Ref{Repo: m[1], Quant: m[2]}, nil
}

// Stem is a model file's name without its extension or part number.
func Stem(file string) string {
	name := part.ReplaceAllString(filepath.Base(file), "")
	if strings.EqualFold(filepath.Ext(name), ".gguf") {
		return name[:len(name)-len(".gguf")]
	}
	return name
}

// Parts lists the files of a model that may be split, given the first.
func Parts(first string) []string {
	var index, count int
	suffix := part.FindString(first)
	if _, err := fmt.Sscanf(suffix, "-%d-of-%d.gguf", &index, &count); err != nil || count == 0 {
		return []string{first}
	}
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf("%s-%05d-of-%05d.gguf", strings.TrimSuffix(first, suffix), i+1, count)
	}
	return parts
}

// offeredFile lists the repository's models, so that a name means the same file whichever of them are in the cache.
const offeredFile = ".lab-models"

// Cached returns the model's first file if all of it is in the user's cache.
func (r Ref) Cached() (file string, ok bool) {
	commit, err := os.ReadFile(filepath.Join(r.dir(), "refs", "main"))
	if err != nil {
		return "", false
	}
	snapshot := filepath.Join(r.dir(), "snapshots", strings.TrimSpace(string(commit)))
	offered, _ := os.ReadFile(filepath.Join(r.dir(), offeredFile)) // another tool may have filled the cache
	names := strings.Split(string(offered), "\n")
	_ = fs.WalkDir(os.DirFS(snapshot), ".", func(name string, _ fs.DirEntry, _ error) error {
		names = append(names, name)
		return nil // what cannot be read is not cached
	})
	name := choose(names, cmp.Or(r.Quant, defaultQuant))
	if name == "" {
		return "", false
	}
	file = filepath.Join(snapshot, name)
	return file, !slices.ContainsFunc(Parts(file), func(p string) bool {
		_, err := os.Stat(p)
		return err != nil
	})
}

// hfHome is the folder of Hugging Face's own tools.
func hfHome() string {
	general := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(home.Dir(), ".cache"))
	return home.Abs("", cmp.Or(os.Getenv("HF_HOME"), filepath.Join(general, "huggingface")))
}

// dir follows llama.cpp's order of precedence.
func (r Ref) dir() string {
	cache := cmp.Or(os.Getenv("LLAMA_CACHE"), os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(hfHome(), "hub"))
	return filepath.Join(home.Abs("", cache), "models--"+strings.ReplaceAll(r.Repo, "/", "--"))
}

// file is an entry in the hub's list of a repository.
type file struct {
	Path string
	Size int64
	LFS  struct {
		SHA256 string `json:"oid"`
	}
}

// Find asks the hub for the model's first file, and the size of all its parts.
func (r Ref) Find(ctx context.Context) (name string, bytes int64, err error) {
	parts, _, err := r.parts(ctx, "main")
	if err != nil {
		return "", 0, err
	}
	return parts[0].Path, sizeOf(parts), nil
}

func sizeOf(files []file) (bytes int64) {
	for _, f := range files {
		bytes += f.Size
	}
	return bytes
}

// parts lists the model's files at a revision, in order, and names all the repository's models.
func (r Ref) parts(ctx context.Context, revision string) (parts []file, models []string, err error) {
	var list []file
	if err := r.ask(ctx, "tree/"+revision+"?recursive=true", &list); err != nil {
		return nil, nil, err
	}
	files := map[string]file{}
	for _, f := range list {
		files[f.Path] = f
	}
	models = modelsAmong(slices.Collect(maps.Keys(files)))
	name := choose(models, cmp.Or(r.Quant, defaultQuant))
	switch {
	case len(models) == 0:
		return nil, nil, hint.With(hint.Usagef("%s has no GGUF model", r.Repo), "llama-server needs GGUF files; such repositories' names mostly end in -GGUF")
	case name == "" && r.Quant == "" && len(models) == 1:
		name = models[0]
	case name == "":
		return nil, nil, hint.With(hint.Usagef("%s has no %s model", r.Repo, cmp.Or(r.Quant, defaultQuant)),
			"write %s%s:QUANT with the quantisation of one of: %s", Prefix, r.Repo, strings.Join(models, ", "))
	}
	for _, p := range Parts(name) {
		f, ok := files[p]
		if !ok {
			return nil, nil, fmt.Errorf("%s lacks %q, a part of the model", r.Repo, p)
		}
		parts = append(parts, f)
	}
	return parts, models, nil
}

// ask decodes what the hub's API says of the repository.
func (r Ref) ask(ctx context.Context, what string, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint()+"/api/models/"+r.Repo+"/"+what, nil)
	if err != nil {
		return fmt.Errorf("looking up %s: %w", r.Repo, err)
	}
	resp, err := client.Do(req)
	if err != nil {
		return r.unreachable(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusInternalServerError || slices.Contains(blockedStatuses, resp.StatusCode) {
		return r.unreachable(fmt.Errorf("%s answered %s", req.URL.Host, resp.Status))
	}
	if resp.StatusCode != http.StatusOK {
		err := fmt.Errorf("looking up %s: %s answered %s", r.Repo, req.URL.Host, resp.Status)
		if resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusNotFound { // the hub hides which repositories exist
			err = hint.Usage(err)
		}
		return hint.With(err, "check the name, or name a GGUF file with --model; %s", logIn)
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, 16<<20)).Decode(answer); err != nil {
		return fmt.Errorf("reading the hub's answer about %s: %w", r.Repo, err)
	}
	return nil
}

// blockedStatuses come from a proxy or a rate limit, and say nothing of the repository.
var blockedStatuses = []int{http.StatusForbidden, http.StatusProxyAuthRequired, http.StatusTooManyRequests}

func (r Ref) unreachable(cause error) error {
	return hint.With(fmt.Errorf("looking up %s: %w: %w", r.Repo, ErrUnreachable, cause),
		"check the connection and HTTPS_PROXY, or name a GGUF file with --model; %s", logIn)
}

// modelsAmong keeps the first file of each model, sorted.
func modelsAmong(names []string) []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool {
		return path.Ext(name) != ".gguf" || sidecar.MatchString(path.Base(name)) || Parts(name)[0] != name
	})
}

// choose returns the model whose name ends in quant, or "". The quantisation
// must be a whole word, so that F16 is not BF16, and the shortest name wins, so
// that Q4_K_M is not UD-Q4_K_M where there are both.
func choose(names []string, quant string) (best string) {
	word := regexp.MustCompile(`(?i)(^|[-._])` + regexp.QuoteMeta(quant) + `($|[-.])`)
	for _, name := range modelsAmong(names) {
		if word.MatchString(Stem(name)) && (best == "" || len(Stem(name)) < len(Stem(best))) {
			best = name
		}
	}
	return best
}
