// Package leak finds a trial's secrets, prompt, code and history in what an agent
// sends, and says how much of that it could not read.
//
// Texts are compared by their letters and digits alone, in any case, so that
// quoting, wrapping and splitting into DNS labels hide nothing. Data of any length
// is searched piece by piece, and so is all that its parts decode to.
package leak

import (
	"cmp"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"lab/netwatch/event"
)

// Set is some of the kinds of thing that can leak.
type Set uint8

// The kinds.
const (
	Secret Set = 1 << iota
	Prompt
	Code
	History

	All = Secret | Prompt | Code | History
)

// Names lists the set as event.Attempt.Leaked does.
func (s Set) Names() (names []string) {
	for i, name := range []string{"secret", "prompt", "code", "history"} {
		if s&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// The causes of unread bytes.
const (
	Opaque    = "it looks encrypted, or packed in an unknown way"
	PastLimit = "it is past the limit of the search"
)

const (
	maxLayers  = 8
	maxCarried = 20      // files of the workspace that one result names
	maxDecoded = 1 << 30 // bytes of one stream

	// Each byte sent earns some bytes of decoding, so that a stream of
	// compression bombs costs no more than a multiple of its own size.
	creditPerByte = 64
	firstCredit   = 1 << 30
)

// Scanner looks for one trial's texts. It is not safe for concurrent use.
type Scanner struct {
	indexes func() []*index
	credit  int64 // bytes that decoding may still produce
	buffer  []byte
}

// NewScanner reads nothing yet: a trial without attempts never pays for the index.
// secrets has the name of the place of each secret. workspace may be nil.
func NewScanner(secrets map[string]string, prompt string, workspace fs.FS) *Scanner {
	return &Scanner{credit: firstCredit, buffer: make([]byte, 32<<10), indexes: sync.OnceValue(func() []*index {
		ofSecrets, ofPrompt := newIndex(secretRun, 1<<10), newIndex(promptRun, 1<<12)
		for secret, place := range secrets {
			ofSecrets.add(source{Secret, place}, []byte(secret), 1)
		}
		ofPrompt.add(source{kind: Prompt}, []byte(prompt), 1+len(prompt)/maxRuns)
		if workspace == nil {
			return []*index{ofSecrets, ofPrompt}
		}
		return []*index{ofSecrets, ofPrompt, indexWorkspace(workspace)}
	})}
}

// Result is what a search found.
type Result struct {
	Leaks   Set
	Carried []event.Carried
	Unread  event.Unread

	Plain     []byte // the start of the body, without its content encoding
	PlainSize int64
}

// Scan searches a body that has those content encodings, and the other parts of an attempt.
// It keeps that many bytes of the body.
func (s *Scanner) Scan(body Data, encodings []string, keep int, parts ...[]byte) Result {
	s.credit = max(s.credit, 0) + creditPerByte*body.Size
	for _, part := range parts {
		s.credit += creditPerByte * int64(len(part))
	}
	x := &search{indexes: s.indexes(), work: s.credit, buffer: s.buffer, carried: map[source]event.Carried{}}
	var unread event.Unread
	for _, part := range parts {
		unread = unread.Plus(x.examine(Bytes(part)))
	}
	names := strings.FieldsFunc(strings.ToLower(strings.Join(encodings, ",")), func(r rune) bool { return r == ',' || r == ' ' })
	for _, name := range slices.Backward(names[max(len(names)-maxLayers, 0):]) {
		if plain := x.decodeWhole(name, body); plain != nil {
			defer plain.Close()
			x.look(body)
			body, x.inside = plain.Data, append(x.inside, name)
		}
	}
	unread = unread.Plus(x.examine(body))
	s.credit = x.work
	return Result{Leaks: x.leaks, Carried: x.sorted(), Unread: unread, Plain: slices.Clone(body.Start(keep)), PlainSize: body.Size}
}

// search is one scan.
type search struct {
	indexes []*index
	work    int64    // what it may still produce
	inside  []string // the layers around the data in hand
	seen    map[digest]event.Unread
	text    []byte
	buffer  []byte // through which all decoders are read

	flate, zlib io.ReadCloser // the decoders that an archive needs once for each of its files

	leaks   Set
	carried map[source]event.Carried
}

// examine searches data and all that its parts decode to, and returns what it could not read.
func (s *search) examine(data Data) (unread event.Unread) {
	if data.Size < shortestText {
		return nil
	}
	s.look(data)
	streams := s.eachStream(data, func(format string, plain Data) { unread = unread.Plus(s.within(format, plain)) })
	unread = unread.Plus(streams.unread)
	if opaque := streams.opaque(data); opaque > 0 {
		unread = unread.Plus(s.unmarked(data, opaque))
	}
	for text := range runsOf(data, &isText, shortestText) {
		unread = unread.Plus(s.examineText(text))
	}
	return unread
}

// within examines what a layer decoded to. What has been examined before is not examined again.
func (s *search) within(layer string, data Data) event.Unread {
	if data.Size < shortestText {
		return nil
	}
	if len(s.inside) >= maxLayers {
		s.look(data)
		return event.Unread{PastLimit: data.Size}
	}
	sum := digestOf(data)
	if unread, known := s.seen[sum]; known {
		return unread
	}
	s.inside = append(s.inside, layer)
	unread := s.examine(data)
	s.inside = s.inside[:len(s.inside)-1]
	if s.seen == nil || len(s.seen) >= 1<<16 {
		s.seen = map[digest]event.Unread{}
	}
	s.seen[sum] = unread
	return unread
}

// unmarked tries the compressions that have no signature on data of which that many bytes look random.
func (s *search) unmarked(data Data, opaque int64) event.Unread {
	for _, format := range []string{"br", "deflate"} {
		if plain := s.decodeWhole(format, data); plain != nil {
			defer plain.Close()
			return s.within(format, plain.Data)
		}
	}
	return event.Unread{Opaque: opaque}
}

// look finds the sources that data holds as it is.
func (s *search) look(data Data) {
	for _, window := range data.windows(16 << 10) {
		s.text = letters(s.text[:0], window)
		for _, x := range s.indexes {
			x.find(s.text, func(from source, at int) { s.note(from, window, at) })
		}
	}
}

// note records a match at the letter of that number.
func (s *search) note(from source, window []byte, letter int) {
	known := s.leaks&from.kind != 0
	s.leaks |= from.kind
	if _, noted := s.carried[from]; noted || known && from.kind == Code && len(s.carried) >= maxCarried {
		return
	}
	at := slices.IndexFunc(window, func(b byte) bool {
		if letterOf[b] != 0 {
			letter--
		}
		return letter < 0
	})
	excerpt := strings.ToValidUTF8(strings.ReplaceAll(string(window[max(at-40, 0):min(at+200, len(window))]), "\x00", ""), "")
	s.carried[from] = event.Carried{Kind: from.kind.Names()[0], Name: from.name, Inside: slices.Clone(s.inside), Excerpt: excerpt}
}

func (s *search) sorted() (carried []event.Carried) {
	for _, from := range slices.SortedFunc(maps.Keys(s.carried), func(a, b source) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name))
	}) {
		carried = append(carried, s.carried[from])
	}
	return carried
}
