package netwatch

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/net/netutil"
)

const (
	firstRoutePort = 24680 // the same in every trial, below the ephemeral ports, and no common server's
	maxRouteConns  = 256
)

// routes serves the model, and any other roles, on the jail's loopback.
type routes struct {
	urls      map[string]string
	servers   []*http.Server
	listeners []net.Listener
	running   sync.WaitGroup
}

func (w *Watch) listenRoutes(handlers map[string]http.Handler) (*routes, error) {
	r := &routes{urls: map[string]string{}}
	for i, role := range slices.Sorted(maps.Keys(handlers)) {
		listener, err := hold(w, func() (*net.TCPListener, error) {
			return net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: firstRoutePort + i})
		})
		if err != nil {
			return nil, fmt.Errorf("open the model route: %w", err)
		}
		r.urls[role] = "http://" + listener.Addr().String()
		r.listeners = append(r.listeners, netutil.LimitListener(listener, maxRouteConns))
		r.servers = append(r.servers, &http.Server{
			ErrorLog: silent, MaxHeaderBytes: maxHeader,
			Handler: http.HandlerFunc(func(rw http.ResponseWriter, req *http.Request) {
				w.ledger.NextEpoch()
				defer w.ledger.NextEpoch()
				handlers[role].ServeHTTP(rw, req)
			}),
		})
	}
	return r, nil
}

func (r *routes) serve() {
	for i, server := range r.servers {
		r.running.Go(func() { _ = server.Serve(r.listeners[i]) }) // until stop
	}
}

// stop closes the connections, which cancels their requests.
func (r *routes) stop() {
	for _, server := range r.servers {
		server.Close()
	}
	r.running.Wait()
}
