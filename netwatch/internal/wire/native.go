package wire

import (
	"maps"

	"github.com/tidwall/gjson"
)

// Native is llama-server's own /completion.
var Native = register(&API{
	Name:       "native",
	Paths:      []string{"/completion", "/completions"},
	OtherPosts: []string{"/tokenize", "/detokenize", "/apply-template"},
	OtherGets:  []string{"/health", "/v1/health", "/props"},

	Temperature: "temperature",
	Seed:        "seed",

	MaxTokens: []string{"n_predict", "max_tokens"},
	Formats:   []string{"json_schema", "grammar", "grammar_lazy", "grammar_triggers", "stop"},
	Grammar:   true,

	Write: Writer{func(s Said) any { return nativeLast(s, s.Text) }, nativeStream},

	request: rawRequest,
	event:   nativeEvent,
})

func nativeEvent(r *reading, v gjson.Result) {
	if v.IsArray() {
		v = v.Get("0")
	}
	if v.Get("index").Int() != 0 {
		return
	}
	r.text.WriteString(v.Get("content").Str)
	if v.Get("stop").Bool() {
		r.Complete = true
		r.stop(v.Get("stop_type").Str)
		// tokens_cached is not what was reused: it is what the slot holds afterwards.
		r.timings(v.Get("timings"))
		count(&r.Prompt, v.Get("tokens_evaluated"))
		count(&r.Output, v.Get("tokens_predicted"))
	}
}

func nativeChunk(s Said, text string) object {
	return object{"index": 0, "content": text, "tokens": []int{}, "id_slot": 0, "stop": false, "tokens_evaluated": s.Prompt, "tokens_predicted": s.Output}
}

func nativeLast(s Said, text string) object {
	last := nativeChunk(s, text)
	maps.Copy(last, object{"stop": true, "stop_type": s.finishReason("eos", "eos", "limit"), "stopping_word": "", "truncated": false, "model": s.Model})
	return last
}

func nativeStream(s Said) (events, closing []string) {
	events = each(pieces(s.Text), func(piece string) string { return dataEvent(nativeChunk(s, piece)) })
	return events, []string{dataEvent(nativeLast(s, ""))}
}
