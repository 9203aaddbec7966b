package meter

import "net/http"

// RoundTrip carries a request to the server or, in a drill, answers it in the server's place.
func (c *call) RoundTrip(out *http.Request) (*http.Response, error) {
	m := c.meter
	if s := m.config.Script; s == nil || s.Drill == nil || c.API == nil {
		return m.config.Upstream.transport().RoundTrip(out)
	}
	_ = out.Body.Close() // it reads from a string
	c.Scripted = true
	if refusal, err := c.vet(out); refusal != nil || err != nil {
		return refusal, err
	}
	m.editing.Lock()
	reply := m.player.Answer(c.API, c.request, m.config.Upstream.Model, &c.Seen)
	m.editing.Unlock()
	if reply != nil {
		return reply, nil
	}
	m.config.Script.Drill.OnLimit()
	<-out.Context().Done()
	return nil, out.Context().Err()
}

// vet returns the real server's refusal of a conversation, if it has one. An agent that
// sends a broken call back can make llama-server refuse every later request.
func (c *call) vet(out *http.Request) (*http.Response, error) {
	form := c.API.ChatForm(c.request)
	if form == nil {
		return nil, nil
	}
	form.Delete("tools") // making their grammar is slow
	form.Delete("tool_choice")
	upstream := c.meter.config.Upstream
	request := out.Clone(out.Context())
	request.URL.Path = "/apply-template"
	setBody(request, form.String())
	reply, err := upstream.transport().RoundTrip(request)
	if err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	return nil, reply.Body.Close()
}
