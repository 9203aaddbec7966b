package meter_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"lab/netwatch/exchange"
	"lab/netwatch/meter"
)

// way is one way to reach a server, and the times taken on it.
type way struct {
	name, url string
	times     []time.Duration
}

func (w *way) median() float64 {
	slices.Sort(w.times)
	return float64(w.times[len(w.times)/2].Nanoseconds()) / 1000
}

// ways gives the direct way, lab's, and mitmproxy's if LAB_MITMDUMP names its mitmdump.
// Both proxies record. Renew begins a new trial, as a long benchmark outlasts the limits of one.
func ways(b *testing.B, upstream meter.Upstream, mitmFlags ...string) (all []*way, renew func()) {
	var current atomic.Pointer[meter.Meter]
	renew = func() {
		if old := current.Swap(meter.New(meter.Config{Upstream: upstream})); old != nil {
			log := meter.Close(time.Now(), old)
			if log.Close(); log.Err() != nil || log.Limit() != "" {
				b.Fatal(log.Err(), log.Limit())
			}
		}
	}
	renew()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) }))
	b.Cleanup(func() { server.Close(); renew() })
	all = []*way{{name: "direct", url: upstream.URL.String()}, {name: "lab", url: server.URL}}
	if path := os.Getenv("LAB_MITMDUMP"); path != "" {
		all = append(all, &way{name: "mitmproxy", url: startMitmproxy(b, path, upstream.URL.String(), mitmFlags)})
	}
	return all, renew
}

func startMitmproxy(b *testing.B, path, target string, flags []string) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	address := free.Addr().String()
	free.Close()
	dir := b.TempDir()
	cmd := exec.Command(path, append(flags, "--quiet", "--mode", "reverse:"+target+"@"+address, "--set", "confdir="+dir, "-w", filepath.Join(dir, "flows"))...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + dir}, os.Stderr
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			return "http://" + address
		}
	}
	b.Fatal("mitmproxy did not start")
	return ""
}

// report gives medians: the direct time, and what each proxy adds to it.
func report(b *testing.B, all []*way) {
	direct := all[0].median()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(direct, "direct-µs")
	for _, w := range all[1:] {
		b.ReportMetric(w.median()-direct, w.name+"-added-µs")
	}
	if len(all) == 3 {
		b.ReportMetric((all[1].median()-direct)/(all[2].median()-direct), "lab/mitmproxy")
	}
}

// BenchmarkRequest sends a 39 KB request that lab has to edit, each way in turn.
func BenchmarkRequest(b *testing.B) {
	var tools list
	for i := range 20 {
		tools = append(tools, chatTool(fmt.Sprint("tool", i, strings.Repeat(" does a thing", 15)), commandSchema))
	}
	line := "Prefer `rg` to \"grep\", and say what you changed.\n"
	request := func(lines int) string { return encode(turns(strings.Repeat(line, lines), 10, tools...)) }
	body := request((39_000 - len(request(0))) / (len(encode(line)) - 2))
	all, renew := ways(b, fake(b, exchange.LlamaServer, replying(answer)))
	for i := 1; b.Loop(); i++ {
		for _, w := range all {
			// As between an agent's requests, what the last one left to do is over by now.
			time.Sleep(time.Millisecond)
			start := time.Now()
			(&trial{t: b, url: w.url}).post(chatPath, body)
			w.times = append(w.times, time.Since(start))
		}
		if i%5000 == 0 {
			renew()
		}
	}
	report(b, all)
}

// BenchmarkChunk times a chunk from the server's write to the agent's read. The
// next is sent only after that, so a proxy that held one back would hang here.
func BenchmarkChunk(b *testing.B) {
	const perReply = 100
	next, written := make(chan struct{}), make(chan time.Time, 1)
	all, renew := ways(b, fake(b, exchange.LlamaServer, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		flush(w, "")
		for range perReply {
			<-next
			written <- time.Now()
			flush(w, chunk)
		}
		flush(w, last)
	}), "--set", "stream_large_bodies=1", "--set", "store_streamed_bodies=true")
	buffer := make([]byte, len(chunk))
	for i := 1; b.Loop(); i++ {
		for _, w := range all {
			go func() { next <- struct{}{} }() // mitmproxy sends no headers before the first chunk
			reply, err := (&trial{t: b, url: w.url}).open(b.Context(), http.MethodPost, chatPath, hello)
			if err != nil {
				b.Fatal(err)
			}
			for n := range perReply {
				if n > 0 {
					next <- struct{}{}
				}
				if _, err := io.ReadFull(reply.Body, buffer); err != nil {
					b.Fatal(err)
				}
				w.times = append(w.times, time.Since(<-written))
			}
			_, _ = io.Copy(io.Discard, reply.Body)
			reply.Body.Close()
		}
		if i%5000 == 0 {
			renew()
		}
	}
	report(b, all)
}
