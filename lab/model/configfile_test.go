package model

import (
	"slices"
	"testing"
)

func TestOnlySettingsThatApplyAreRecorded(t *testing.T) {
	got, err := configSettings([]byte("threads=2 ; two\n[other-model]\ntemp = 1\n[ * ] # all\n  api-key = secret\n# top-k = 1\n[default]\nkwargs = {\"a\": 1}\n"))
	if want := []string{"threads = 2", "api-key = [hidden]", `kwargs = {"a": 1}`}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
