package userfile

import (
	"strings"
	"testing"
	"time"

	"lab/internal/hint"
)

type settings struct {
	Timeout Duration `toml:"timeout"`
	Models  map[string]struct {
		Source string `toml:"source"`
	} `toml:"models"`
}

func TestSavedAnyWayReadsTheSame(t *testing.T) {
	for _, text := range []string{
		"timeout = \"90s\"\n", "\ufefftimeout = \"90s\"\r\n", "Timeout=\" 1M 30S \"", "timeout = 90",
		"\xff\xfet\x00i\x00m\x00e\x00o\x00u\x00t\x00=\x009\x000\x00\r\x00\n\x00",
	} {
		var s settings
		if err := DecodeTOML("f", Text([]byte(text)), &s); err != nil || s.Timeout.Duration != 90*time.Second {
			t.Errorf("%q: %v, error %v", text, s.Timeout, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"timeuot = 1":               `f:1: unknown key "timeuot"; did you mean "timeout"?`,
		"[models.a]\nsorce = \"x\"": `f:2: unknown key "sorce"; did you mean "source"?`,
		"models.a.source = 1":       "f:1: this key takes no integer",
		"[modles.a]":                `f:1: unknown key "modles"; did you mean "models"?`,
		"\ntimeout = \"soon\"":      `f:2: "soon" is not a length of time`,
	} {
		err := DecodeTOML("f", []byte(text), new(settings))
		if err == nil || !strings.HasPrefix(err.Error()+"; "+hint.Of(err), want) || hint.Status(err) != hint.StatusUsage {
			t.Errorf("%q: %v; %s", text, err, hint.Of(err))
		}
	}
}

func FuzzDecodeTOML(f *testing.F) {
	f.Add([]byte("timeout = \"5m\"\n[models.a.b]\nsource = 1"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := DecodeTOML("f", Text(data), new(settings)); err != nil && hint.Status(err) != hint.StatusUsage {
			t.Errorf("not a usage error: %v", err)
		}
	})
}
