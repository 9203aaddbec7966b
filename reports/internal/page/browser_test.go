package page_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// browser drives headless Chromium through its DevTools pipe.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *os.File
	reader   *bufio.Reader
	session  string
	sent     int

	requests []string        // every address that a page asked for
	problems []string        // its exceptions, and what its policy refused
	loaded   map[string]bool // the navigations whose page has loaded
}

// patience only ends a test that would hang. A busy machine must stay far below it.
const patience = 2 * time.Minute

type object = map[string]any

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v: install it with apt-get install chromium", err)
	}
	theirCommands, commands, err := os.Pipe()
	must(t, err)
	answers, theirAnswers, err := os.Pipe()
	must(t, err)
	home, err := os.MkdirTemp("", "chromium") // short, since it holds sockets
	must(t, err)
	cmd := exec.Command(program, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND",
		"--disable-hang-monitor", "--disable-background-timer-throttling", "--disable-renderer-backgrounding",
		"--remote-debugging-pipe", "--hide-scrollbars", "--user-data-dir="+home)
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home}
	cmd.ExtraFiles = []*os.File{theirCommands, theirAnswers}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	theirCommands.Close()
	theirAnswers.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		commands.Close()
		answers.Close()
		os.RemoveAll(home)
	})

	b := &browser{t: t, commands: commands, answers: answers, reader: bufio.NewReader(answers), loaded: map[string]bool{}}
	target := b.call("Target.createTarget", object{"url": "about:blank"}).Get("targetId").Str
	b.session = b.call("Target.attachToTarget", object{"targetId": target, "flatten": true}).Get("sessionId").Str
	for _, domain := range []string{"Page", "Network", "Runtime", "Log"} {
		b.call(domain+".enable", object{})
	}
	b.call("Page.setLifecycleEventsEnabled", object{"enabled": true})
	b.call("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	return b
}

func (b *browser) call(method string, params object) gjson.Result {
	b.t.Helper()
	b.sent++
	command := object{"id": b.sent, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	data, err := json.Marshal(command)
	must(b.t, err)
	_, err = b.commands.Write(append(data, 0))
	must(b.t, err)
	for {
		if m := b.read(); m.Get("id").Int() == int64(b.sent) {
			if m.Get("error").Exists() {
				b.t.Fatalf("%s: %s", method, m.Get("error"))
			}
			return m.Get("result")
		}
	}
}

func (b *browser) read() gjson.Result {
	b.t.Helper()
	must(b.t, b.answers.SetReadDeadline(time.Now().Add(2*patience)))
	data, err := b.reader.ReadString(0)
	must(b.t, err)
	m := gjson.Parse(data)
	switch m.Get("method").Str {
	case "Network.requestWillBeSent":
		b.requests = append(b.requests, m.Get("params.request.url").Str)
	case "Runtime.exceptionThrown":
		b.problems = append(b.problems, m.Get("params").Raw)
	case "Log.entryAdded": // on a busy machine, Chromium also remarks on what was slow
		entry := m.Get("params.entry")
		if level := entry.Get("level").Str; level == "error" || level == "warning" && entry.Get("source").Str != "violation" {
			b.problems = append(b.problems, entry.Raw)
		}
	case "Page.lifecycleEvent":
		if m.Get("params.name").Str == "load" {
			b.loaded[m.Get("params.loaderId").Str] = true
		}
	}
	return m
}

// open loads a file afresh, at a width and in the light or the dark scheme.
func (b *browser) open(path string, width int, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 860, "deviceScaleFactor": 1, "mobile": false})
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
	for _, url := range []string{"about:blank", "file://" + path} {
		b.requests, b.problems = nil, nil
		navigation := b.call("Page.navigate", object{"url": url}).Get("loaderId").Str
		for !b.loaded[navigation] { // an earlier page may be late to say that it has loaded
			b.read()
		}
	}
}

// eval gives the value of a script, in which $ and $$ find elements.
func (b *browser) eval(script string) gjson.Result {
	b.t.Helper()
	r := b.call("Runtime.evaluate", object{"awaitPromise": true, "returnByValue": true,
		"expression": "{const $ = s => document.querySelector(s), $$ = s => [...document.querySelectorAll(s)];" + script + "}"})
	if r.Get("exceptionDetails").Exists() {
		b.t.Fatalf("%s: %s\n%v", script, r.Get("exceptionDetails.exception"), b.problems)
	}
	return r.Get("result.value")
}

// await fails the test unless the condition comes to hold.
func (b *browser) await(condition string) {
	b.t.Helper()
	b.eval(`(async () => { for (const end = Date.now() + ` + fmt.Sprint(patience.Milliseconds()) + `; !(` + condition + `);) {
		if (Date.now() > end) throw new Error("it never held");
		await new Promise(r => setTimeout(r, 10));
	}})()`)
}

func (b *browser) expect(script, want string) {
	b.t.Helper()
	if got := b.eval(script).String(); got != want {
		b.t.Errorf("%s\n got %s\nwant %s", script, got, want)
	}
}

func (b *browser) press(key string) {
	b.t.Helper()
	code := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27}[key]
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", object{"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": map[string]string{"Enter": "\r"}[key]})
	}
}

// tabTo presses Tab until the focus is on an element that matches.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	for range 200 {
		b.press("Tab")
		if b.eval("document.activeElement.matches(`" + selector + "`)").Bool() {
			return
		}
	}
	b.t.Fatalf("the Tab key never reaches %s", selector)
}
