package evidence

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"lab/lab/record"
)

// maxPatch bounds what is read of a patch. lab writes none as large, but the run may be someone else's.
const maxPatch = 64 << 20

// readPatch is readEnds for a trial's patch. One line stands for the encoded contents of each binary file.
func readPatch(dir string, limit int64) (string, error) {
	file, err := os.OpenInRoot(dir, record.FileDiff)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("%s: %w", dir, err)
	}
	defer file.Close()
	var shown strings.Builder
	inBinary := false
	for r := bufio.NewReader(io.LimitReader(file, maxPatch)); err == nil; {
		var line string
		line, err = r.ReadString('\n')
		switch size, starts := strings.CutPrefix(line, "literal "); {
		case inBinary:
			inBinary = line != "\n"
		case starts:
			inBinary = true
			fmt.Fprintf(&shown, "binary contents, now %s bytes\n", strings.TrimSpace(size))
		case line != "GIT binary patch\n" && !strings.HasPrefix(line, "index "):
			shown.WriteString(line)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return Ends(shown.String(), int(limit)), err
}
