package exchange

import "slices"

// prefixTree holds prompts, each shared prefix once.
type prefixTree struct {
	root   prefixNode
	tokens int // how many it holds
}

type prefixNode struct {
	run      []int32
	children map[int32]*prefixNode // by the first token of their run
}

// add takes in a prompt, and gives the longest prefix that it shares with any earlier one.
func (t *prefixTree) add(prompt []int32) (shared int) {
	for node := &t.root; shared < len(prompt); {
		rest := prompt[shared:]
		child := node.children[rest[0]]
		if child == nil {
			if node.children == nil {
				node.children = map[int32]*prefixNode{}
			}
			node.children[rest[0]] = &prefixNode{run: slices.Clone(rest)}
			t.tokens += len(rest)
			break
		}
		n := 0
		for n < min(len(rest), len(child.run)) && rest[n] == child.run[n] {
			n++
		}
		if n < len(child.run) {
			tail := &prefixNode{run: child.run[n:], children: child.children}
			child.run, child.children = child.run[:n], map[int32]*prefixNode{tail.run[0]: tail}
		}
		node, shared = child, shared+n
	}
	return shared
}
