package hub

import (
	"cmp"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"lab/internal/home"
)

const logIn = "for a private or gated model, get access on its page, and run `hf auth login` or set HF_TOKEN"

// client follows HTTPS_PROXY and trusts the host's certificates, as Go's default transport does.
var client = &http.Client{Transport: withToken{}}

func endpoint() string {
	return strings.TrimSuffix(cmp.Or(os.Getenv("MODEL_ENDPOINT"), os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")
}

// token is the user's, from the variable or else from `hf auth login`. It is "" if there is none.
func token() string {
	stored, _ := os.ReadFile(home.Abs("", cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(hfHome(), "token"))))
	const space = " \t\r\n\ufeff"
	return cmp.Or(strings.Trim(os.Getenv("HF_TOKEN"), space), strings.Trim(string(stored), space))
}

// withToken adds the token to requests for the hub itself. A header on the first request would not do: Go
// passes that on in a redirect to a subdomain, another port or plain HTTP.
type withToken struct{}

func (withToken) RoundTrip(req *http.Request) (*http.Response, error) {
	hub, err := url.Parse(endpoint())
	if err != nil {
		return nil, err
	}
	if token := token(); token != "" && req.URL.Scheme == hub.Scheme && req.URL.Host == hub.Host {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+token)
	}
	return http.DefaultTransport.RoundTrip(req)
}
