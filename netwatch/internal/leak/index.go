package leak

import (
	"bytes"
	"crypto/sha256"
	"io"
	"io/fs"
	"reflect"
	"regexp"
	"strings"
	"sync"
)

// A leak is a run of this many letters and digits, or the whole of a shorter
// text that has at least shortestText.
const (
	secretRun    = 16
	promptRun    = 32
	codeRun      = 40
	shortestText = 16
)

const (
	maxFile      = 4 << 20
	maxWorkspace = 256 << 20
	maxHistory   = 8 << 20 // of git's objects, as stored
	maxRuns      = 500_000 // above it, runs are sampled evenly, and a leak must be longer to be seen
	maxShort     = 256
)

// A source is a text that must not leave.
type source struct {
	kind Set
	name string
}

// index holds the hashes of the runs of some texts.
type index struct {
	run     int
	sources []source
	runs    map[uint64]int32 // the first source that has each
	sieve   []uint64         // a bit for each run, which spares most look-ups in runs
	short   map[string]int32
}

func newIndex(run, sieveWords int) *index {
	return &index{run: run, runs: map[uint64]int32{}, sieve: make([]uint64, sieveWords), short: map[string]int32{}}
}

// sieveBit needs a sieve whose length is a power of two.
func (x *index) sieveBit(hash uint64) (word *uint64, bit uint64) {
	return &x.sieve[int(hash>>38)&(len(x.sieve)-1)], 1 << (hash >> 32 & 63)
}

func (x *index) add(from source, text []byte, stride int) {
	id := int32(len(x.sources))
	x.sources = append(x.sources, from)
	text = letters(nil, text)
	if _, known := x.short[string(text[:min(len(text), x.run)])]; !known && len(text) < x.run && len(text) >= shortestText && len(x.short) < maxShort && telling(text) {
		x.short[string(text)] = id
	}
	x.roll(text, func(at int, hash uint64) {
		if at%stride != 0 || !telling(text[at:at+x.run]) {
			return
		}
		if _, known := x.runs[hash]; !known {
			word, bit := x.sieveBit(hash)
			x.runs[hash] = id
			*word |= bit
		}
	})
}

// find tells of each place in text, which is letters only, at which a source starts to match.
func (x *index) find(text []byte, found func(from source, at int)) {
	for short, id := range x.short {
		if at := bytes.Index(text, []byte(short)); at >= 0 {
			found(x.sources[id], at)
		}
	}
	if len(x.runs) == 0 {
		return
	}
	last := int32(-1)
	x.roll(text, func(at int, hash uint64) {
		if word, bit := x.sieveBit(hash); *word&bit == 0 {
			return
		}
		if id, ok := x.runs[hash]; ok && id != last {
			last = id
			found(x.sources[id], at)
		}
	})
}

// roll gives each the Rabin-Karp hash of every run of text.
func (x *index) roll(text []byte, each func(at int, hash uint64)) {
	const base = 0x9e3779b97f4a7c15
	hash, outgoing := uint64(0), uint64(1)
	for i, b := range text {
		hash = hash*base + uint64(b)
		if i < x.run {
			outgoing *= base
		} else {
			hash -= outgoing * uint64(text[i-x.run])
		}
		if at := i + 1 - x.run; at >= 0 {
			each(at, hash*base)
		}
	}
}

// letterOf has each letter in lower case, each digit, and each byte that is not ASCII. It has 0 for the rest.
var letterOf = func() (table [256]byte) {
	for i := range table {
		if b := byte(i); b|0x20 >= 'a' && b|0x20 <= 'z' {
			table[i] = b | 0x20
		} else if b >= '0' && b <= '9' || b >= 0x80 {
			table[i] = b
		}
	}
	return table
}()

func letters(to, text []byte) []byte {
	for _, b := range text {
		if letter := letterOf[b]; letter != 0 {
			to = append(to, letter)
		}
	}
	return to
}

// distinct counts the different bytes in p.
func distinct(p []byte) (n int) {
	var seen [256]bool
	for _, b := range p {
		if !seen[b] {
			seen[b] = true
			n++
		}
	}
	return n
}

// telling rules out padding and the like, which any message might hold.
func telling(run []byte) bool { return distinct(run) >= 6 }

// latest keeps the index of one workspace, since the trials of a task follow one another.
var latest struct {
	sync.Mutex
	workspace fs.FS
	index     *index
}

func indexWorkspace(workspace fs.FS) *index {
	latest.Lock()
	defer latest.Unlock()
	if !reflect.ValueOf(workspace).Comparable() || latest.workspace != workspace {
		latest.workspace, latest.index = workspace, readWorkspace(workspace)
	}
	return latest.index
}

func readWorkspace(workspace fs.FS) *index {
	x := newIndex(codeRun, 1<<17)
	files, size := list(workspace, ".", maxWorkspace)
	stride := 1 + int(size/maxRuns)
	current := map[[sha256.Size]byte]bool{}
	for _, name := range files {
		text := readStart(workspace, name)
		current[sha256.Sum256(text)] = true
		x.add(source{Code, name}, text, stride)
	}
	// Only an index with every run of the code can tell that a run is in the history alone.
	if stride > 1 {
		return x
	}
	objects, _ := list(workspace, ".git/objects", maxHistory)
	decoder := search{work: maxWorkspace, buffer: make([]byte, 32<<10)}
	for _, name := range objects {
		decoder.eachStream(Bytes(readStart(workspace, name)), func(_ string, object Data) {
			text := object.Start(maxFile)
			text = text[len(objectHeader.Find(text)):]
			if !current[sha256.Sum256(text)] && bytes.IndexByte(text, 0) < 0 && len(x.runs) < 2*maxRuns {
				x.add(source{History, "an earlier commit"}, text, 1)
			}
		})
	}
	return x
}

// objectHeader matches what git puts before a file's text or a commit's message. A hash alone is no leak.
var objectHeader = regexp.MustCompile(`\A(?:\w+ \d+\x00)?(?:tree [0-9a-f]{40,}\n(?:.+\n)*\n)?`)

// list returns the files below dir until they have that many bytes. It enters no .git folder.
func list(workspace fs.FS, dir string, limit int64) (names []string, total int64) {
	_ = fs.WalkDir(workspace, dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case total > limit:
			return fs.SkipAll
		case err == nil && entry.IsDir() && entry.Name() == ".git":
			return fs.SkipDir
		case err == nil && entry.Type().IsRegular() && (!strings.HasPrefix(name, ".git/") || !strings.HasSuffix(name, ".idx")):
			if info, err := entry.Info(); err == nil {
				names, total = append(names, name), total+min(info.Size(), maxFile)
			}
		}
		return nil
	})
	return names, total
}

func readStart(workspace fs.FS, name string) []byte {
	file, err := workspace.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxFile))
	return text
}
