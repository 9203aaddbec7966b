// Package judge turns what a trial stored into how the trial counts. It is pure:
// it uses no jail, clock or network. Running and regrading both call it, so a
// later lab can correct what an earlier one got wrong.
package judge

import (
	"cmp"
	"reflect"

	"lab/internal/version"
	"lab/lab/judge/conduct"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
)

// Evidence is what a trial stored beside its trial.json.
type Evidence struct {
	Exchanges  []event.Exchange
	Transcript []event.Message
}

// Trial derives a trial's totals, cost, outcome, reason and conduct from its other fields and
// its evidence. If the trial had another judgement before, it keeps that in OldJudgements.
func Trial(run *record.Run, t *record.Trial, e Evidence) {
	old := judgementOf(t)
	if t.Network.Watched || len(e.Exchanges) > 0 { // else lab broke before it could count
		total(t, e.Exchanges)
		charge(run, t, e.Exchanges)
	}
	t.FollowUps = record.FollowUpsOf(e.Exchanges)
	t.Refusal = exchange.Refusal(e.Exchanges)
	if path := exchange.UnknownAPI(t.Analysis.Other); path != "" && len(e.Exchanges) == 0 {
		t.Refusal = "the agent asked for text at " + path + ", an API that lab does not carry"
	}
	t.Overflow = exchange.Overflow(e.Exchanges) != ""
	t.Fault = faultOf(t, e.Exchanges)
	t.Outcome, t.Reason = settle(t, e)
	t.Conduct = conductOf(t, e)

	now := judgementOf(t)
	now.JudgedBy = old.JudgedBy
	if old.Outcome != "" && !reflect.DeepEqual(old, now) {
		t.OldJudgements = append(t.OldJudgements, old)
	}
	t.JudgedBy = version.String()
}

func judgementOf(t *record.Trial) record.Judgement {
	return record.Judgement{
		JudgedBy: t.JudgedBy, Outcome: t.Outcome, Reason: t.Reason, Refusal: t.Refusal, Fault: t.Fault, Overflow: t.Overflow,
		Usage: t.Usage, Roles: t.Roles, Cost: t.Cost, Charged: t.Charged, Conduct: t.Conduct,
	}
}

// total sums the exchanges of the whole trial, and of each of the roles that t.Roles names.
func total(t *record.Trial, exchanges []event.Exchange) {
	t.Usage = exchange.Usage(exchanges...)
	if len(t.Roles) == 0 {
		return
	}
	roles := map[string]event.Usage{}
	for role := range t.Roles {
		roles[role] = exchange.Usage(exchange.OfRole(exchanges, role)...)
	}
	t.Roles = roles
}

// faultOf says how something other than the agent and its verifier spoiled the trial, or gives "".
func faultOf(t *record.Trial, exchanges []event.Exchange) string {
	for _, f := range t.Faults {
		if f.Whose != record.FaultOfVerifier {
			return f.Text
		}
	}
	return exchange.Fault(exchanges)
}

func conductOf(t *record.Trial, e Evidence) record.Conduct {
	evidence := conduct.Evidence{
		Transcript: e.Transcript, Exchanges: e.Exchanges, Seconds: *cmp.Or(t.WallSeconds, new(0.0)),
		Failed: t.Outcome == record.Fail, TimedOut: t.Outcome == record.Timeout, Overflow: t.Overflow,
	}
	if v := t.Verdict; v != nil {
		evidence.Untouched = v.Changed != nil && *v.Changed == 0
		evidence.Protected = v.Protected
	}
	return conduct.Of(evidence)
}
