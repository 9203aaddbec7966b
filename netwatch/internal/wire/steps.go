package wire

import "github.com/tidwall/gjson"

// noteSteps keeps the steps in which a server made its reply, such as a compaction and then the answer.
// Each list in a stream repeats the steps before it.
func (r *reading) noteSteps(usage gjson.Result) {
	if steps := items(usage.Get("iterations")); len(steps) > 0 {
		r.steps = steps
	}
}

// tally is the tokens of some steps. Its prompt includes the cached and written ones.
type tally struct{ prompt, cached, written, output int64 }

func (t tally) plus(o tally) tally {
	return tally{t.prompt + o.prompt, t.cached + o.cached, t.written + o.written, t.output + o.output}
}

func tallyOf(step gjson.Result) tally {
	var r reading
	messagesCounts(&r, step)
	return tally{orZero(r.Prompt), orZero(r.Cached), orZero(r.CacheWrite), orZero(r.Output)}
}

// addSteps raises the counts to the sums of the steps. A reply's own counts cover only some
// of its steps, unless a gateway has summed them, so adding both would count those steps twice.
func (r *reading) addSteps() {
	var sum tally
	var peak int64
	answered := false
	for _, step := range r.steps {
		t, kind := tallyOf(step), step.Get("type").Str
		sum, peak = sum.plus(t), max(peak, t.prompt+t.output)
		answered = answered || kind == "message" || kind == "fallback_message"
		if model := step.Get("model").Str; kind == "advisor_message" && model != "" && model != r.Model {
			r.Doubt = "a step of a reply ran on another model, which may cost more"
		}
	}
	if sum.prompt == 0 {
		return
	}
	if own := (tally{orZero(r.Prompt), orZero(r.Cached), orZero(r.CacheWrite), orZero(r.Output)}); !answered && own != sum {
		sum, peak = sum.plus(own), max(peak, own.prompt+own.output) // the list leaves out the answer
	}
	raise := func(count **int64, to int64) {
		if to > orZero(*count) {
			*count = &to
		}
	}
	raise(&r.Prompt, sum.prompt)
	raise(&r.Cached, sum.cached)
	raise(&r.CacheWrite, sum.written)
	raise(&r.Output, sum.output)
	if peak < sum.prompt+sum.output {
		r.Peak = &peak
	}
}
