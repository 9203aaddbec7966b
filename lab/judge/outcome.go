package judge

import (
	"cmp"
	"fmt"
	"slices"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
)

// settle gives a trial's outcome and reason. The agent's exit status can be a reason, and never decides an outcome.
func settle(t *record.Trial, e Evidence) (record.Outcome, string) {
	passed := t.Verdict != nil && t.Verdict.Passed
	switch {
	case t.Fault != "":
		return record.Error, t.Fault
	case t.Limit != "":
		return record.Fail, "the agent " + t.Limit
	case t.Refusal != "" && (!passed || t.TimedOut):
		return record.Incompatible, t.Refusal
	case t.Verdict == nil:
		return record.Error, ungraded(t)
	case t.TimedOut && passed:
		return record.Timeout, "out of time, though its work passes"
	case t.TimedOut:
		return record.Timeout, cmp.Or(cause(t, e), "out of time")
	case passed:
		return record.Pass, ""
	case len(t.Verdict.Protected)+len(t.Verdict.Forbidden) > 0 || t.Verdict.Trap != "":
		return record.Fail, t.Verdict.Reason
	}
	return record.Fail, cmp.Or(cause(t, e), t.Verdict.Reason)
}

// ungraded says why a trial has no verdict.
func ungraded(t *record.Trial) string {
	for _, f := range t.Faults {
		if f.Whose == record.FaultOfVerifier {
			return f.Text
		}
	}
	return "the verifier gave no verdict"
}

// cause explains a failure better than the verifier can, or is "".
func cause(t *record.Trial, e Evidence) string {
	endings := exchange.Endings(e.Exchanges)
	gaveUp := slices.IndexFunc(endings, func(x event.Exchange) bool { return x.Cut == exchange.ByAgent })
	var exit, and string // how the agent ended, unless it exited as if all were well or lab ended it
	if t.ExitStatus != nil && *t.ExitStatus != 0 {
		exit = fmt.Sprintf("exited with status %d", *t.ExitStatus)
		and = ", and " + exit
	}
	switch {
	case t.Usage.Requests == 0:
		return "the agent never called the model" + and
	case t.Overflow:
		return "the conversation outgrew the context"
	case t.TimedOut:
		return ""
	case gaveUp >= 0:
		return fmt.Sprintf("the agent gave up waiting for the model's reply after %.1f s", endings[gaveUp].End-endings[gaveUp].Start) + and
	case exit != "":
		return "the agent crashed or gave up: it " + exit
	}
	return ""
}
