package record

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"lab/netwatch/event"
)

func storeBodies(t *testing.T, bodies []event.Bodies, last error) (Folder, error) {
	f := Folder(t.TempDir())
	if err := os.MkdirAll(f.TrialDir("t"), 0o755); err != nil {
		t.Fatal(err)
	}
	return f, f.WriteBodies("t", func(yield func(event.Bodies, error) bool) {
		for _, b := range bodies {
			if !yield(b, nil) {
				return
			}
		}
		if last != nil {
			yield(event.Bodies{}, last)
		}
	})
}

// The bytes are random, so only repeats can make the file small.
func TestBodiesGrowWithTheConversation(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	noise := func(n int) []byte {
		b := make([]byte, n)
		_, _ = random.Read(b)
		return b
	}
	conversation, tools := noise(20_000), noise(30_000)
	var bodies []event.Bodies
	for turn := range 60 {
		reply := noise(1000)
		request := fmt.Appendf(nil, "clock %d%s%s", turn, conversation, tools)
		bodies = append(bodies, event.Bodies{Request: request, Forwarded: fmt.Appendf(nil, "%s edit", request), Reply: reply})
		conversation = fmt.Appendf(conversation, "%s%s", reply, noise(3000))
	}
	f, err := storeBodies(t, bodies, nil)
	if err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(filepath.Join(f.TrialDir("t"), FileBodies))
	if err != nil {
		t.Fatal(err)
	}
	if once := len(conversation) + len(tools); info.Size() > int64(once)*11/10 {
		t.Errorf("%d bytes of conversation took %d", once, info.Size())
	}
	for _, n := range []int{0, 31, 59} {
		got, err := f.Bodies("t", n)
		if want := bodies[n]; err != nil || !bytes.Equal(got.Request, want.Request) || !bytes.Equal(got.Forwarded, want.Forwarded) || !bytes.Equal(got.Reply, want.Reply) {
			t.Errorf("exchange %d did not come back as it was: %v", n, err)
		}
	}
	if _, err := f.Bodies("t", 60); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an exchange past the last: %v", err)
	}
}

func TestBodiesThatAreMissing(t *testing.T) {
	f, err := storeBodies(t, nil, nil)
	if _, readErr := f.Bodies("t", 0); err != nil || !errors.Is(readErr, fs.ErrNotExist) {
		t.Errorf("a trial without exchanges: %v, %v", err, readErr)
	}
	lost := errors.New("lost")
	if _, err := storeBodies(t, make([]event.Bodies, 2), lost); !errors.Is(err, lost) {
		t.Errorf("a failing source: %v", err)
	}
}
