package main

import (
	"regexp"
	"strings"
	"testing"

	"lab/lab"
	"lab/netwatch/event"
)

func TestCheckMarksLowerBounds(t *testing.T) {
	cut := event.Usage{PromptTokens: new(int64(3005)), CachedTokens: new(int64(1512)), LowerBound: true}
	var out strings.Builder
	if err := printChecks(&out, []lab.AgentCheck{{Agent: "pi", Usage: cut}}); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(` ≥3,005 +≥1,512 `).MatchString(out.String()) {
		t.Errorf("the counts are not marked in:\n%s", &out)
	}
}
