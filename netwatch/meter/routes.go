package meter

import (
	"net/http"
	"regexp"
	"slices"

	"lab/netwatch/meter/internal/wire"
)

// A server's other routes load models, save files, run tools or proxy, so only these are open.
var (
	generating = map[string]*wire.API{
		"/v1/chat/completions": wire.Chat,
		"/chat/completions":    wire.Chat,
		"/v1/completions":      wire.Completions,
		"/v1/responses":        wire.Responses,
		"/responses":           wire.Responses,
		"/v1/messages":         wire.Messages,
		"/completion":          wire.Native,
		"/completions":         wire.Native,
		"/api/chat":            wire.Ollama,
		"/api/generate":        wire.Ollama,
	}
	otherPosts = []string{"/v1/messages/count_tokens", "/tokenize", "/detokenize", "/apply-template", "/api/show"}
	otherGets  = []string{"/health", "/v1/health", "/v1/models", "/models", "/props", "/api/tags", "/api/version"}
	oneModel   = regexp.MustCompile(`^/v1/models/\w[\w.:-]*$`)
)

// route tells whether an agent may make a request, and its API if it asks for text.
func route(method, path string) (api *wire.API, allowed bool) {
	switch method {
	case http.MethodPost:
		return generating[path], generating[path] != nil || slices.Contains(otherPosts, path)
	case http.MethodGet, http.MethodHead:
		return nil, slices.Contains(otherGets, path) || oneModel.MatchString(path)
	}
	return nil, false
}
