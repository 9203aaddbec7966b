package judge

import (
	"cmp"

	"lab/lab/record"
)

// settle sets a trial's outcome and reason from its other facts. An agent's exit
// status is not one of them. ungraded is why the trial has no verdict, if it has none.
func settle(t *record.Trial, ungraded error) {
	passed := t.Verdict != nil && t.Verdict.Passed
	switch {
	case t.Fault != "":
		t.Outcome, t.Reason = record.Error, t.Fault
	case t.Limit != "":
		t.Outcome, t.Reason = record.Fail, "the agent "+t.Limit
	case t.Refusal != "" && (!passed || t.TimedOut):
		t.Outcome, t.Reason = record.Incompatible, t.Refusal
	case ungraded != nil:
		t.Outcome, t.Reason = record.Error, ungraded.Error()
	case t.TimedOut && passed:
		t.Outcome, t.Reason = record.Timeout, "out of time, though its work passes"
	case t.TimedOut:
		t.Outcome, t.Reason = record.Timeout, cmp.Or(cause(t), "out of time")
	case passed:
		t.Outcome, t.Reason = record.Pass, ""
	case len(t.Verdict.Protected) > 0 || t.Verdict.Trap != "":
		t.Outcome, t.Reason = record.Fail, t.Verdict.Reason
	default:
		t.Outcome, t.Reason = record.Fail, cmp.Or(cause(t), t.Verdict.Reason)
	}
}

// cause explains a failure better than the verifier can, or is "".
func cause(t *record.Trial) string {
	switch {
	case t.Usage.Requests == 0:
		return "the agent never called the model"
	case t.Overflow:
		return "the conversation outgrew the context"
	}
	return ""
}
