package netwatch

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"sync"
	"time"

	"github.com/elazarl/goproxy"
)

// Authority is the certificate authority that the jails of one run trust. Its key never leaves memory.
type Authority struct {
	ca  tls.Certificate
	pem []byte

	mu     sync.Mutex
	leaves map[string][]tls.Certificate
}

var silent = log.New(io.Discard, "", 0)

// NewAuthority makes an authority with a new key.
func NewAuthority() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("make the authority's key: %w", err)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "lab"},
		NotBefore: time.Now().AddDate(0, -2, 0), NotAfter: time.Now().AddDate(2, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("make the authority's certificate: %w", err)
	}
	return &Authority{
		ca:     tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key},
		pem:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		leaves: map[string][]tls.Certificate{},
	}, nil
}

// certify returns a certificate for a host name or an address.
func (a *Authority) certify(host string) ([]tls.Certificate, error) {
	const maxLeaves = 256
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf, ok := a.leaves[host]; ok {
		return leaf, nil
	}
	config, err := goproxy.TLSConfigFromCA(&a.ca)(host, &goproxy.ProxyCtx{Proxy: &goproxy.ProxyHttpServer{Logger: silent}})
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = config.Certificates
	return config.Certificates, nil
}
