// Package netthread has the one thread that may change its network namespace.
//
// The thread stays in the latest namespace, since a user namespace's root may not return to
// the host's. It never ends, since that would signal any child which it once started with Pdeathsig.
package netthread

import (
	"runtime"
	"sync"
)

// /proc/self describes the main thread, so it must not move. This keeps it for the main goroutine.
func init() { runtime.LockOSThread() }

var worker = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

// Do runs job on that thread. The job must first enter the namespace that it means to act on.
func Do(job func() error) error {
	result := make(chan error)
	worker() <- func() { result <- job() }
	return <-result
}
