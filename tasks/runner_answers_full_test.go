//go:build linux && full

package tasks

import "testing"

func TestAnswersUnderGo(t *testing.T)     { gradeAnswers(t, "go") }
func TestAnswersUnderCargo(t *testing.T)  { gradeAnswers(t, "cargo") }
func TestAnswersUnderJest(t *testing.T)   { gradeAnswers(t, "javascript", "jest") }
func TestAnswersUnderVitest(t *testing.T) { gradeAnswers(t, "javascript", "vitest") }
