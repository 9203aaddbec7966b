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

// put keeps data, and gives the function that reads it back.
func (s *spool) put(data string) (get func() string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil && s.err == nil {
		if s.file, s.err = os.CreateTemp("", "lab-bodies-"); s.err == nil {
			s.err = os.Remove(s.file.Name())
		}
	}
	offset, length := s.size, 0
	if s.err == nil {
		length, s.err = s.file.WriteString(data)
	}
	s.size += int64(length)
	return func() string {
		s.mu.Lock()
		defer s.mu.Unlock()
		var data strings.Builder
		data.Grow(length)
		_, err := io.CopyN(&data, io.NewSectionReader(s.file, offset, int64(length)), int64(length))
		s.err = cmp.Or(s.err, err)
		return data.String()
	}
}

func (s *spool) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}
