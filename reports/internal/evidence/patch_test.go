package evidence

import (
	"os"
	"path/filepath"
	"testing"

	"lab/lab/record"
)

func TestABinaryFileIsShownAsOneLine(t *testing.T) {
	const (
		head = "# This patch lacks target: why.\ndiff --git a/x b/x\nnew file mode 100644\n"
		text = "diff --git a/y b/y\n--- a/y\n+++ b/y\n@@ -1,1 +1,1 @@\n-literal 3\n+index 4"
	)
	dir := t.TempDir()
	patch := head + "index 00..f7\nGIT binary patch\nliteral 1\nIcmZPo000310RR91\n\n" + text
	if err := os.WriteFile(filepath.Join(dir, record.FileDiff), []byte(patch), 0o644); err != nil {
		t.Fatal(err)
	}
	if got, err := readPatch(dir, 1000); err != nil || got != head+"binary contents, now 1 bytes\n"+text {
		t.Errorf("got %v and:\n%s", err, got)
	}
}
