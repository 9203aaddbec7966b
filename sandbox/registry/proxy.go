package registry

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/elazarl/goproxy"
)

// NewProxy returns an HTTP proxy that opens TLS and hands every request to next, and the
// certificate that its clients must trust. Each request that fails is told to problems, in one line.
func NewProxy(next http.RoundTripper, problems io.Writer) (proxy http.Handler, certificate []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "lab downloads"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(2, 0, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	open := &goproxy.ConnectAction{
		Action: goproxy.ConnectMitm, TLSConfig: goproxy.TLSConfigFromCA(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}),
	}
	server := goproxy.NewProxyHttpServer()
	server.Logger = log.New(io.Discard, "", 0)
	server.OnRequest().HandleConnectFunc(func(host string, _ *goproxy.ProxyCtx) (*goproxy.ConnectAction, string) { return open, host })
	server.OnRequest().DoFunc(func(r *http.Request, ctx *goproxy.ProxyCtx) (*http.Request, *http.Response) {
		ctx.RoundTripper = goproxy.RoundTripperFunc(func(r *http.Request, _ *goproxy.ProxyCtx) (*http.Response, error) {
			reply, err := next.RoundTrip(r)
			if err != nil {
				fmt.Fprintf(problems, "lab could not fetch %s: %v\n", r.URL.Redacted(), err)
				status := http.StatusBadGateway
				if errors.Is(err, ErrNotRecorded) { // no client tries again after this one
					status = http.StatusForbidden
				}
				return goproxy.NewResponse(r, goproxy.ContentTypeText, status, "lab could not fetch this\n"), nil
			}
			return reply, nil
		})
		return r, nil
	})
	return server, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
