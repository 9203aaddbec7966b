package history

import (
	"slices"
	"strings"
	"testing"
)

func TestARemovedOrIgnoredSecretIsInNoPartOfATask(t *testing.T) {
	const secret = "false_Zk81"
	r := newRepository(t)
	r.commit("Start", map[string]string{
		"setup.py": "", "a.py": "value = 0\n",
		".env": secret, "id_rsa": secret, "deploy/prod.env": secret, "secrets.yml": secret, ".npmrc": "_authToken=" + secret,
		".env.example": "KEY=", "tests/moved.key": "for tests", "tests/kept.pem": "for tests", "web/.npmrc": "save-exact=true",
	})
	hash := r.commit("Make the value one", map[string]string{
		"a.py": "value = 1\n", "tests/test_a.py": "assert a.value == 1\n",
		"id_rsa": absent, "credentials.json": secret, "tests/.env.local": secret,
	})
	r.commit("Remove the keys", map[string]string{
		".env": absent, "credentials.json": absent, "tests/.env.local": absent, "secrets.yml": absent, ".npmrc": absent,
		"deploy/.gitignore": "*.env\r\n",
		".env.example":      absent, "web/.npmrc": absent, "tests/moved.key": absent, "tests/keys/moved.key": "for tests",
	})
	r.commit("Add the file again, without its key", map[string]string{"secrets.yml": "key:"})

	change, files := r.task(hash)
	if want := strings.Fields(".env .npmrc credentials.json deploy/prod.env id_rsa secrets.yml tests/.env.local"); !slices.Equal(change.Withheld, want) {
		t.Errorf("withheld %q, want %q", change.Withheld, want)
	}
	for name, text := range files {
		if strings.Contains(text, secret) {
			t.Errorf("%s has the secret", name)
		}
	}
	for _, name := range []string{".env.example", "tests/moved.key", "tests/kept.pem", "web/.npmrc"} {
		if files["workspace/"+name] == "" {
			t.Errorf("the workspace lacks %s", name)
		}
	}
}
