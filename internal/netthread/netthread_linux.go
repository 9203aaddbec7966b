// Package netthread has the one thread that may change its network namespace.
//
// The thread stays in the latest namespace, since a user namespace's root may not return to
// the host's. It never ends, since that would signal any child which it once started with Pdeathsig.
package netthread

import (
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

var worker = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	var serve func(locked chan<- struct{})
	serve = func(locked chan<- struct{}) {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // /proc/self describes the main thread, so it must not move
			other := make(chan struct{})
			go serve(other)
			<-other
			runtime.UnlockOSThread()
			close(locked)
			return
		}
		close(locked)
		for job := range jobs {
			job()
		}
	}
	go serve(make(chan struct{}))
	return jobs
})

// Do runs job on that thread. The job must first enter the namespace that it means to act on.
func Do(job func() error) error {
	result := make(chan error)
	worker() <- func() { result <- job() }
	return <-result
}
