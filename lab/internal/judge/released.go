package judge

import (
	"fmt"
	"slices"

	"lab/lab/record"
	"lab/netwatch/event"
)

// Adopt gives a trial of the first release the Faults that it did not record, and leaves any
// other trial alone. It reads the trial's verdict, so call it before you replace that.
func Adopt(t *record.Trial, e Evidence) {
	if t.JudgedBy != "" || t.Outcome == "" || len(t.Faults) > 0 {
		return
	}
	switch {
	case t.Fault == "" && t.Outcome == record.Error:
		t.Faults = []record.Fault{{Whose: record.FaultOfVerifier, Text: t.Reason}}
	case t.Fault == "":
	case !slices.ContainsFunc(e.Exchanges, func(x event.Exchange) bool { return t.Fault == releasedWords(x) }):
		t.Faults = []record.Fault{{Text: t.Fault}} // no exchange shows it, so it cannot be derived again
	}
}

// releasedWords is how the first release worded a fault that it had derived from an exchange.
func releasedWords(x event.Exchange) string {
	switch {
	case x.Error == "":
		return "the model server broke off its reply to " + x.Path
	case x.Status == 200 || x.Cut == "server":
		return x.Error
	}
	return fmt.Sprintf("%s (HTTP %d from %s)", x.Error, x.Status, x.Path)
}
