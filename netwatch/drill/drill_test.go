package drill

import (
	"strings"
	"testing"
)

func TestBadFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"": "nothing goes wrong",
		"follow_up = 'Go.'\n[[reply]]\ntext = ''": "either follow_up or",
		"[[reply]]\ntimes = 2":                    "nothing is wrong with it",
		"[[reply]]\nstatus = 500\ntext = ''":      "only one of",
		"[[reply]]\nstatus = 99":                  "from 200 to 599",
		"[[reply]]\ntext = ''\nbody = 'a'":        "need a status",
		"[[reply]]\ntext = ''\ntool = 'a'":        "this reply makes none",
		"[[reply]]\nreplace = ['a']":              "the old text and the new",
		"[[reply]]\nstatus = 500\ncut = 'close'":  "cannot be cut",
		"[[reply]]\ncut = 'snip'":                 "cut must be",
		"[[reply]]\ntext = ''\ntimes = -1":        "times must be",
		"[[reply]]\ntoo_long = true\ntimes = 2":   "takes no times",
		"[[reply]]\ntext = ''\nuntil = 'stop'":    "until belongs",

		"[[reply]]\nstatus = 500\nheaders = {'a b' = 'c'}":                   "not a valid HTTP header",
		"[[reply]]\ntext = ''\ntimes = 999\n[[reply]]\ntext = ''\ntimes = 2": "has 1001 replies",
	} {
		if _, err := parse("own", "own.toml", []byte("about = 'A test.'\n"+text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range builtIn {
		text, err := files.ReadFile("drills/" + name + ".toml")
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		d, err := parse("own", "own.toml", text)
		if err != nil {
			return
		}
		if _, err := d.Task(); err != nil || (d.Fault() == nil) == (d.FollowUp == "") {
			t.Errorf("an accepted drill has no task, or not one fault: %+v, %v", d, err)
		}
	})
}
