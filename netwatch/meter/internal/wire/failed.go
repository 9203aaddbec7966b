package wire

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// statusLine matches the lines in which agents' shell tools give an exit status.
var statusLine = regexp.MustCompile(`(?im)^[\[(]?(?:(?:process|command) (?:exited|failed) with (?:exit )?(?:code|status)|exit[ _](?:code|status):?|<returncode>) ?(-?\d+)(?:[\]).]|</returncode>)?\r?$`)

// failed tells from a tool's output whether the call failed, or gives nil. It
// trusts only a status that the agent's own wrapping reports, at the start or
// the end of the output; words such as "error" could be the contents of a file.
func failed(output string) *bool {
	output = strings.TrimSpace(output)
	if strings.HasPrefix(output, "{") || strings.HasPrefix(output, "[{") {
		v := gjson.Parse(strings.TrimPrefix(output, "["))
		if status := first(v, "exit_code", "exitCode", "returncode", "metadata.exit_code"); status.Type == gjson.Number {
			return new(status.Num != 0)
		}
		if success := v.Get("success"); success.IsBool() {
			return new(!success.Bool())
		}
	}
	const edge = 200
	if len(output) > 2*edge {
		// The marks keep a line that is cut in two from matching.
		output = output[:edge] + "…\n…" + output[len(output)-edge:]
	}
	if match := statusLine.FindStringSubmatch(output); match != nil {
		return new(match[1] != "0")
	}
	return nil
}
