package plain

import "testing"

func TestEscapesStayText(t *testing.T) {
	if got, want := Text("é\x1b[2J\r\u202e\u009b\r\n\t"), `é\x1b[2J\r\u202e\u009b`+"\n\t"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := Line("one\n  two three", 8); got != "one two…" {
		t.Errorf("got %q", got)
	}
}
