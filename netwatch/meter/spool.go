package meter

import (
	"cmp"
	"io"
	"os"
	"strings"
	"sync"
)

// spool keeps a trial's bodies out of memory, in a file without a name, so that nothing is left if lab is killed.
type spool struct {
	mu   sync.Mutex
	file *os.File
	size int64
	err  error // the first failure; after it, what is read back is incomplete
}

type extent struct{ offset, length int64 }

func (s *spool) put(data string) extent {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil && s.err == nil {
		if s.file, s.err = os.CreateTemp("", "lab-bodies-"); s.err == nil {
			s.err = os.Remove(s.file.Name())
		}
	}
	if s.err != nil || data == "" {
		return extent{}
	}
	if _, s.err = s.file.WriteString(data); s.err != nil {
		return extent{}
	}
	s.size += int64(len(data))
	return extent{s.size - int64(len(data)), int64(len(data))}
}

func (s *spool) get(e extent) string {
	if e.length == 0 {
		return ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var data strings.Builder
	data.Grow(int(e.length))
	_, err := io.CopyN(&data, io.NewSectionReader(s.file, e.offset, e.length), e.length)
	s.err = cmp.Or(s.err, err)
	return data.String()
}

func (s *spool) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed any more
	}
}
