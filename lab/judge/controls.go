package judge

import "lab/lab/record"

// Unsound says why a task's verdicts cannot count, or gives "". A fail counts only if the task's
// solution passes, and a pass only if its untouched start fails. c is nil if no controls were graded.
func Unsound(c *record.Controls) string {
	switch {
	case c == nil:
		return ""
	case c.Solution != nil && !c.Solution.Passed && c.Solution.Broken != "":
		return c.Solution.Broken
	case c.Solution != nil && !c.Solution.Passed:
		return "its own solution fails: " + c.Solution.Reason
	case c.Solution == nil && c.Start.Broken != "":
		return c.Start.Broken
	case c.Start.Passed && !c.StartPasses:
		return "its untouched start passes, so an agent that does nothing would pass"
	case !c.Start.Passed && c.StartPasses:
		return "it sets start_passes, but its untouched start fails: " + c.Start.Reason
	}
	return ""
}
