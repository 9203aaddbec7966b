//go:build linux && full

package tasks

import (
	"fmt"
	"testing"
	"time"
)

func TestALaterClockReachesEachLanguage(t *testing.T) {
	for name, files := range map[string]string{
		"go": `runner = "go"
names = ["a.TestDate"]
-- workspace/go.mod --
module a
-- workspace/a_test.go --
package a
import ("testing"; "time")
func TestSleep(t *testing.T) { time.Sleep(time.Millisecond) }
func TestDate(t *testing.T) { if time.Now().Unix() > %d { t.Fail() } }
`,
		"cargo": `runner = "cargo"
names = ["a::TestDate"]
-- workspace/Cargo.toml --
[package]
name = "a"
version = "0.1.0"
edition = "2021"
-- workspace/tests/a.rs --
#[test]
fn TestSleep() { std::thread::sleep(std::time::Duration::from_millis(1)); }
#[test]
fn TestDate() { assert!(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() < %d); }
`,
		"node": `runner = "node"
names = ["a.test.js::TestDate"]
-- workspace/a.test.js --
const test = require("node:test");
test("TestSleep", () => new Promise((done) => setTimeout(done, 1)));
test("TestDate", () => require("node:assert")(Date.now() / 1000 < %d));
`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			toolchains := map[string]string{"cargo": "toolchains = ['rust=1.90']\n"}[name]
			text := "-- prompt.txt --\nWait.\n-- task.toml --\n" + toolchains + "[tests]\n" + fmt.Sprintf(files, time.Now().Add(twoYears/2).Unix())
			wantFailing(t, Draft{prepared(t, folder(t, text))}, Conditions{Later: twoYears}, "TestDate")
		})
	}
}
