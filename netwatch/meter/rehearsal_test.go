package meter_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"lab/lab/model"
	"lab/lab/model/modeltest"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
	"lab/netwatch/internal/wire"
	"lab/netwatch/meter"
	"lab/netwatch/script"
)

// dialect is how an agent holds a conversation on one API.
type dialect struct {
	api     *wire.API
	path    string
	request func(history list) obj
	turn    func(reply event.Message, output string) list
}

const system = "You are a careful agent."

var dialects = []dialect{{
	wire.Chat, chatPath,
	func(history list) obj {
		return obj{"max_tokens": 20, "tools": list{chatTool("read", obj{"type": "object"}), chatTool("bash", commandSchema)},
			"messages": append(list{say("system", system), say("user", "go")}, history...)}
	},
	func(m event.Message, output string) list {
		c := m.Calls[0]
		return list{
			obj{"role": "assistant", "content": m.Text, "tool_calls": list{obj{"id": c.ID, "type": "function", "function": obj{"name": c.Name, "arguments": c.Arguments}}}},
			obj{"role": "tool", "tool_call_id": c.ID, "content": output},
		}
	},
}, {
	wire.Responses, "/v1/responses",
	func(history list) obj {
		return obj{"instructions": system, "input": append(list{say("user", "go")}, history...), "tools": list{
			obj{"type": "web_search"},
			obj{"type": "function", "name": "read", "description": "reads", "parameters": obj{"type": "object"}, "strict": false},
			obj{"type": "function", "name": "bash", "description": "runs", "parameters": commandSchema},
		}}
	},
	func(m event.Message, output string) list {
		c := m.Calls[0]
		return list{
			obj{"type": "message", "role": "assistant", "content": list{obj{"type": "output_text", "text": m.Text}}},
			obj{"type": "function_call", "call_id": c.ID, "name": c.Name, "arguments": c.Arguments},
			obj{"type": "function_call_output", "call_id": c.ID, "output": output},
		}
	},
}, {
	wire.Messages, "/v1/messages?beta=true",
	func(history list) obj {
		return obj{"max_tokens": 20, "system": list{obj{"type": "text", "text": system}}, "messages": append(list{say("user", "go")}, history...), "tools": list{
			obj{"name": "read", "input_schema": obj{"type": "object"}},
			obj{"name": "bash", "description": "runs", "input_schema": commandSchema},
		}}
	},
	func(m event.Message, output string) list {
		c := m.Calls[0]
		return list{
			obj{"role": "assistant", "content": list{obj{"type": "text", "text": m.Text}, obj{"type": "tool_use", "id": c.ID, "name": c.Name, "input": json.RawMessage(c.Arguments)}}},
			obj{"role": "user", "content": list{obj{"type": "tool_result", "tool_use_id": c.ID, "content": output}}},
		}
	},
}}

// converse answers tool calls until the model makes none.
func (d dialect) converse(tr *trial, stream bool) {
	var history list
	for range 20 {
		request := d.request(history)
		request["stream"] = stream
		reply := d.api.Reply(tr.post(d.path, request)).Message
		if len(reply.Calls) == 0 {
			return
		}
		history = append(history, d.turn(reply, "Exit code: 0")...)
	}
}

// reconciled runs a trial from an empty cache, and checks its sums against the server's counters.
func reconciled(t *testing.T, server *model.Server, config meter.Config, agent func(*trial)) (*trial, *meter.Log) {
	t.Helper()
	if err := server.Reset(t.Context()); err != nil {
		t.Fatal(err)
	}
	before, _ := server.Counters(t.Context())
	config.Upstream = server.Upstream()
	tr := begin(t, config)
	agent(tr)
	log := tr.end()
	after, known := server.Counters(t.Context())
	u := exchange.Usage(log.Exchanges...)
	if !known || u.LowerBound || u.CachedTokens == nil {
		t.Fatalf("counts are missing: %s", encode(log.Exchanges))
	}
	same(t, "the replies' sums and the server's counters", list{*u.PromptTokens - *u.CachedTokens, *u.OutputTokens}, list{after.Processed - before.Processed, after.Output - before.Output})
	same(t, "reconciliation", log.Reconcile("", before, after), "")
	return tr, log
}

func TestTenTurnsOnEveryAPI(t *testing.T) {
	server := modeltest.Start(t, noCacheInRAM)
	commands := []string{"echo \"hé 😀\" > a.txt\n\tls \\ '$x' <&>", "ls", "ls", `{"a": [1]}`, strings.Repeat("long ", 60), "a", "b", "c", "d", "e"}
	played := &script.Script{}
	for i, command := range commands {
		step := script.Step{Command: command}
		if i%2 == 1 {
			step = script.Step{Tool: "bash", Arguments: []byte(encode(obj{"command": command}))}
		}
		played.Steps = append(played.Steps, step)
	}
	for _, d := range dialects {
		t.Run(d.api.Name, func(t *testing.T) {
			var usages []event.Usage
			for _, stream := range []bool{false, true} {
				tr, log := reconciled(t, server, meter.Config{Script: played}, func(tr *trial) { d.converse(tr, stream) })
				usages = append(usages, exchange.Usage(log.Exchanges...))

				var roles, ran []string
				for i, m := range log.Transcript {
					roles = append(roles, m.Role)
					if m.Role == "tool" {
						c := log.Transcript[i-1].Calls[0]
						ran = append(ran, gjson.Get(c.Arguments, "command").Str)
						same(t, "a result's call, whether the wire judges it, and its thread", list{m.CallID, m.Failed != nil, m.Thread}, list{c.ID, d.api == wire.Messages, 0})
					}
				}
				same(t, "commands", ran, commands)
				same(t, "roles", roles, slices.Concat([]string{"system", "user"}, slices.Repeat([]string{"assistant", "tool"}, 10), []string{"assistant"}))

				a := tr.analyse(log)
				if a.Unknown != "" {
					t.Fatal(a.Unknown)
				}
				// A token is a byte, and the eleven requests hold 0, 1, … 10 results.
				split := a.Tokens
				same(t, "system tokens", split.System, 11*len(system))
				same(t, "result tokens", split.ResultsOf, obj{"bash": 55 * len("Exit code: 0")})
				same(t, "all parts", split.System+split.ToolDefinitions+split.ToolResults+split.Conversation, exchange.Usage(log.Exchanges...).PromptTokens)
				if read, bash := split.DefinitionOf["read"], split.DefinitionOf["bash"]; read <= 0 || bash <= read || read+bash >= split.ToolDefinitions {
					t.Errorf("tool definitions: %s", encode(split))
				}
				same(t, "possible reuse", a.PossibleCached, exchange.Usage(log.Exchanges...).CachedTokens)
				same(t, "misses", a.Misses, nil)
			}
			same(t, "a repeat's usage, streamed", usages[1], usages[0])
		})
	}
}

func TestScriptedText(t *testing.T) {
	server := modeltest.Start(t, noCacheInRAM)
	const (
		block = "a.py\n```\n<<<<<<< SEARCH\n\tx = \"é\\n\"\n=======\n>>>>>>> REPLACE\n```\n"
		final = `[{"tool":"reply","args":{"text":"Done."}}]`
	)
	for _, c := range []struct {
		api     *wire.API
		path    string
		request func(said string) obj
	}{
		{wire.Chat, chatPath, func(said string) obj {
			messages := list{say("system", system), say("user", "go")}
			if said != "" {
				messages = append(messages, say("assistant", said), say("user", "applied"))
			}
			return obj{"messages": messages, "stop": list{"```"}, "max_tokens": 3, "ignore_eos": true}
		}},
		// A stand-in for Atomic Agent: its own prompt, its own grammar.
		{wire.Native, "/completion", func(said string) obj {
			return obj{"prompt": system + "\ngo\n" + said + strings.Repeat("applied", min(len(said), 1)), "grammar": `root ::= "[" [^\]]* "]"`, "n_predict": 3, "cache_prompt": true}
		}},
		{wire.Completions, "/v1/completions", func(said string) obj {
			return obj{"prompt": system + "\ngo\n" + said + strings.Repeat("applied", min(len(said), 1))}
		}},
	} {
		for _, stream := range []bool{false, true} {
			t.Run(fmt.Sprint(c.api.Name, "/", stream), func(t *testing.T) {
				tr, log := reconciled(t, server, meter.Config{Script: &script.Script{Steps: []script.Step{{Text: block}}, Final: final}}, func(tr *trial) {
					for _, said := range []string{"", block} {
						request := c.request(said)
						request["stream"] = stream
						tr.post(c.path, request)
					}
				})
				var end []string
				for _, m := range log.Transcript[len(log.Transcript)-3:] {
					end = append(end, fmt.Sprint(m.Thread, m.Role, ":", m.Text))
				}
				same(t, "transcript", end, []string{"0assistant:" + block, "0user:applied", "0assistant:" + final})
				same(t, "possible reuse", tr.analyse(log).PossibleCached, exchange.Usage(log.Exchanges...).CachedTokens)
			})
		}
	}
}

func TestSideRequestsAndRetriesTakeNoStep(t *testing.T) {
	server := modeltest.Start(t, noCacheInRAM)
	schema := obj{"type": "object", "properties": obj{"title": obj{"type": "string"}, "extra": obj{"type": "string"}}, "required": list{"title"}}
	title := func(more obj) obj {
		more["messages"] = list{say("system", "Name this task."), say("user", "go")}
		return more
	}
	played := &script.Script{Steps: []script.Step{{Command: "one"}, {Command: "two"}}}
	var replies []string
	_, log := reconciled(t, server, meter.Config{Script: played}, func(tr *trial) {
		for _, request := range []obj{
			title(obj{}),
			title(obj{"response_format": obj{"type": "json_schema", "json_schema": obj{"schema": schema}}}),
			title(obj{"tools": list{chatTool("name", schema)}, "tool_choice": "required"}),
			dialects[0].request(nil),
			dialects[0].request(nil),
		} {
			reply := wire.Chat.Reply(tr.post(chatPath, request)).Message
			if len(reply.Calls) > 0 {
				reply.Text = reply.Calls[0].Arguments
			}
			replies = append(replies, reply.Text)
		}
	})
	same(t, "replies", replies, list{"Done.", `{"title":"rehearsal"}`, `{"title":"rehearsal"}`, `{"command":"one"}`, `{"command":"one"}`})
	var side []bool
	for _, x := range log.Exchanges {
		side = append(side, x.Side)
	}
	same(t, "side", side, list{true, true, true, false, false})
}

func TestDelayAndHold(t *testing.T) {
	const wait = 100 * time.Millisecond
	for name, c := range map[string]struct {
		script script.Script
		waits  []int // the requests that must wait
	}{
		"delay":                  {script.Script{Steps: []script.Step{{Command: "a"}}, Delay: wait}, []int{0}},
		"hold":                   {script.Script{Steps: []script.Step{{Command: "a"}}, Hold: wait}, []int{1}},
		"hold, with no farewell": {script.Script{Steps: []script.Step{{Command: "a"}, {Command: "b"}}, Ends: true, Hold: wait}, []int{1}},
		"hold, in text":          {script.Script{Steps: []script.Step{{Text: "a"}, {Text: "a"}}, Hold: wait}, []int{0}},
	} {
		t.Run(name, func(t *testing.T) {
			tr := begin(t, meter.Config{Script: &c.script, Upstream: fake(t, exchange.LlamaServer, replying(answer))})
			for i := range 2 {
				tr.post(chatPath, dialects[0].request(list{say("user", fmt.Sprint(i))}))
			}
			log := tr.end()
			for _, i := range c.waits {
				if x := log.Exchanges[i]; *x.FirstByte-x.Start < wait.Seconds() {
					t.Errorf("request %d did not wait: %s", i, encode(x))
				}
			}
			if split := tr.analyse(log).Time; split.Rest < wait.Seconds()-0.001 {
				t.Errorf("the wait was put down to the model: %s", encode(split))
			}
		})
	}
}

func TestFindsTheShellTool(t *testing.T) {
	text, texts := obj{"type": "string"}, obj{"type": "array"}
	tool := func(name string, properties obj, required ...any) obj {
		return chatTool(name, obj{"type": "object", "properties": properties, "required": required})
	}
	editor := tool("run_editor", obj{"command": obj{"enum": list{"view"}}})
	for want, tools := range map[string]list{
		`exec_command {"cmd":"ls"}`:                       {editor, tool("exec_command", obj{"cmd": text, "tty": obj{"type": "boolean"}}, "cmd")},
		`run_commands {"commands":["ls"]}`:                {editor, tool("run_commands", obj{"commands": texts})},
		`shell {"command":["sh","-c","ls"]}`:              {tool("slash_command", obj{"command": text}), tool("shell", obj{"command": texts})},
		`Bash {"command":"ls","description":"rehearsal"}`: {tool("Monitor", obj{"command": text}), tool("Bash", obj{"command": text, "description": text}, "description")},
	} {
		tr := begin(t, meter.Config{Script: &script.Script{Steps: []script.Step{{Command: "ls"}}}, Upstream: fake(t, exchange.LlamaServer, replying(answer))})
		tr.post(chatPath, obj{"messages": list{say("user", "go")}, "tools": tools})
		function := gjson.GetBytes(bodiesOf(t, tr.end())[0].Forwarded, "tools.0.function")
		arguments := obj{}
		for name, property := range function.Get("parameters.properties").Map() {
			arguments[name] = property.Get("const").Value()
		}
		same(t, "call", function.Get("name").Str+" "+encode(arguments), want)
	}
}
