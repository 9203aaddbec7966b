package meter

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"lab/netwatch/event"
)

// trouble is what went wrong with an exchange.
type trouble int

const (
	noTrouble trouble = iota
	overflow          // the conversation outgrew the context
	badOutput         // the server could not parse what the model wrote
	badForm           // the server does not take requests like this one
	badServer         // it is down, busy, or will not serve us
)

// Servers' statuses do not tell these apart: llama-server, for one, answers 500 when a template refuses.
var (
	overflowText  = regexp.MustCompile(`(?i)exceeds? (the )?(available |model's )?context|context (size|length|window)( has been| was)? exceeded|maximum context length|prompt is too long|greater than the context length|context overflows`)
	badOutputText = regexp.MustCompile(`(?i)failed to parse (input|tool call)|error parsing tool call|does not match the expected .*format`)
	badFormText   = regexp.MustCompile(`(?i)jinja|template|raise_exception|not support|unsupported|json\.exception|is required|requires --|must (be|have|contain|alternate)|(missing|invalid|expected) `)
	badServerText = regexp.MustCompile(`(?i)model .*(not found|does not exist|is not loaded)|credit balance|quota|overloaded`)
)

func troubleOf(x event.Exchange) trouble {
	switch {
	case x.Refused, x.Injected != "":
		return noTrouble
	case x.Cut == byServer:
		return badServer
	case x.Error == "" || x.Cut == byLab:
		return noTrouble
	case overflowText.MatchString(x.Error):
		return overflow
	case badOutputText.MatchString(x.Error):
		return badOutput
	case badServerText.MatchString(x.Error):
		return badServer
	}
	switch x.Status {
	case http.StatusRequestEntityTooLarge:
		return overflow
	case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnsupportedMediaType,
		http.StatusUnprocessableEntity, http.StatusNotImplemented:
		return badForm
	case http.StatusOK, http.StatusInternalServerError:
		if badFormText.MatchString(x.Error) {
			return badForm
		}
	}
	return badServer
}

// turnedAway tells whether the server declined a request before any work, so that it used no tokens.
func turnedAway(x event.Exchange) bool {
	switch x.Status {
	case 0, http.StatusOK, http.StatusBadGateway, http.StatusGatewayTimeout:
		return false
	case http.StatusInternalServerError:
		return troubleOf(x) == badForm
	}
	return true
}

// ending describes the main conversation's last exchange, if it had that trouble.
func (l *Log) ending(want trouble) string {
	for _, x := range slices.Backward(l.Exchanges) {
		if x.Side {
			continue
		}
		if troubleOf(x) == want {
			return describe(x)
		}
		break
	}
	return ""
}

func describe(x event.Exchange) string {
	switch {
	case x.Error == "":
		return "the model server broke off its reply to " + x.Path
	case x.Status == http.StatusOK || x.Cut == byServer:
		return x.Error
	}
	return fmt.Sprintf("%s (HTTP %d from %s)", x.Error, x.Status, x.Path)
}

// Refusal gives the server's message if the main conversation ended because the
// server refused its form: the outcome incompatible. Otherwise it gives "".
func (l *Log) Refusal() string { return l.ending(badForm) }

// Overflow gives the server's message if the main conversation ended by outgrowing the context, or "".
func (l *Log) Overflow() string { return l.ending(overflow) }

// Fault says how the server failed through no doing of the agent, or gives "": it
// broke off any exchange, or the main conversation ended with it unable to serve.
func (l *Log) Fault() string {
	for _, x := range l.Exchanges {
		if x.Cut == byServer && x.Injected == "" {
			return describe(x)
		}
	}
	return l.ending(badServer)
}

// Limit names the limit of the model route that the agent met, or gives "".
func (l *Log) Limit() string {
	for _, m := range l.meters {
		if m.use.exceeded != "" {
			return m.use.exceeded
		}
	}
	return ""
}
