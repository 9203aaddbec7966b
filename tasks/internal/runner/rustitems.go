package runner

import (
	"regexp"
	"slices"
	"strings"
)

// A token is a part of a source file, with the place where it starts.
type token struct {
	text string
	at   int
}

func (t token) end() int { return t.at + len(t.text) }

var (
	rustRawString = regexp.MustCompile(`^[bc]?r(#*)"`)
	// A quote that does not close after one character starts a lifetime, and is a token by itself.
	rustToken = regexp.MustCompile(`^(?s://[^\r\n]*|"(?:\\.|[^"\\])*"?|'(?:\\.[^'\n]*|[^'\\])'|(?:r#)?[\pL\pN_]+|.)`)
	rustDoc   = regexp.MustCompile(`^(?://!|/\*!|///(?:[^/]|$)|/\*\*[^*/])`)
)

// rustTokens leaves out spaces, and comments that are not documentation.
func rustTokens(source string) []token {
	var tokens []token
	for at := 0; ; {
		rest := strings.TrimLeft(source[at:], " \t\r\n\ufeff")
		if rest == "" {
			return tokens
		}
		t := token{rest[:rustTokenSize(rest)], len(source) - len(rest)}
		if comment := strings.HasPrefix(rest, "//") || strings.HasPrefix(rest, "/*"); !comment || rustDoc.MatchString(t.text) {
			tokens = append(tokens, t)
		}
		at = t.end()
	}
}

func rustTokenSize(rest string) int {
	if m := rustRawString.FindStringSubmatch(rest); m != nil {
		_, after, _ := strings.Cut(rest[len(m[0]):], `"`+m[1])
		return len(rest) - len(after)
	}
	if !strings.HasPrefix(rest, "/*") {
		return len(rustToken.FindString(rest))
	}
	for i, depth := 2, 1; i+1 < len(rest); i++ { // block comments nest
		switch rest[i : i+2] {
		case "/*":
			i, depth = i+1, depth+1
		case "*/":
			if i, depth = i+1, depth-1; depth == 0 {
				return i + 1
			}
		}
	}
	return len(rest)
}

// afterGroup returns the index after the token at i, or after the matching bracket if that token opens one.
func afterGroup(tokens []token, i int) int {
	for depth := 0; i < len(tokens); i++ {
		switch tokens[i].text {
		case "(", "[", "{":
			depth++
		case ")", "]", "}":
			depth--
		}
		if depth <= 0 {
			return i + 1
		}
	}
	return len(tokens)
}

// rustItem is a function, a module or another item, with its attributes.
type rustItem struct {
	kind, name string // an item without a name of its own has its heading
	start, end int
	docs       []token    // its documentation comments
	test       bool       // it is a test, or holds or serves tests only
	inside     []rustItem // of a module, a trait or an impl
	bodyEnd    int        // where the closing brace around those is, or 0
}

func (it rustItem) key() string { return it.kind + " " + it.name }

// maxNesting bounds the recursion that a hostile file can cause.
const maxNesting = 32

func parseRust(source string) []rustItem { return rustItems(rustTokens(source), map[string]bool{}, 0) }

// rustItems reads a list of items. testMacros gains the macros that write tests.
func rustItems(tokens []token, testMacros map[string]bool, depth int) []rustItem {
	var items []rustItem
	for len(tokens) > 0 {
		it := rustItem{start: tokens[0].at}
		head, isTest, onlyInTests := it.readAttributes(tokens)
		end := head
		if it.kind == "" {
			var body []token
			end, body = it.readRest(tokens, head)
			switch it.kind {
			case "mod", "impl", "trait":
				if len(body) >= 2 && depth < maxNesting {
					it.inside, it.bodyEnd = rustItems(body[1:len(body)-1], testMacros, depth+1), body[len(body)-1].at
				}
			case "macro_rules", "!":
				isTest = testMacros[it.name] || holdsTest(tokens[head:end])
				testMacros[it.name] = isTest
			}
		}
		// Imports, types and their methods must follow the code when it changes, so they count as code.
		it.test = isTest || onlyInTests && slices.Contains([]string{"mod", "fn", "const", "static", "macro_rules"}, it.kind)
		it.end = tokens[end-1].end()
		items, tokens = append(items, it), tokens[end:]
	}
	return items
}

// readAttributes returns the index after an item's attributes. An inner
// attribute, and a run of inner documentation, is an item by itself.
func (it *rustItem) readAttributes(tokens []token) (i int, isTest, onlyInTests bool) {
	for ; i < len(tokens) && rustDoc.MatchString(tokens[i].text) && tokens[i].text[2] == '!'; i++ {
		it.kind, it.docs = innerDocs, append(it.docs, tokens[i])
	}
	if i > 0 {
		return i, false, false
	}
	if len(tokens) > 2 && tokens[0].text == "#" && tokens[1].text == "!" {
		it.kind = "#!"
		return afterGroup(tokens, 2), false, false
	}
	for i < len(tokens) {
		if rustDoc.MatchString(tokens[i].text) {
			it.docs, i = append(it.docs, tokens[i]), i+1
			continue
		}
		attribute := attributeAt(tokens, i)
		if attribute == nil {
			break
		}
		isTest = isTest || marksTest(attribute)
		onlyInTests = onlyInTests || len(attribute) > 3 && attribute[1].text == "cfg" && needsTest(attribute[3:], 0)
		i += 1 + len(attribute)
	}
	return i, isTest, onlyInTests
}

const innerDocs = "//!"

// attributeAt returns the attribute that starts at i, from bracket to bracket, or nil.
func attributeAt(tokens []token, i int) []token {
	if i+1 >= len(tokens) || tokens[i].text != "#" || tokens[i+1].text != "[" {
		return nil
	}
	return tokens[i+1 : afterGroup(tokens, i+1)]
}

var rustTestAttribute = regexp.MustCompile(`^(?:test|\w+_test|rstest|proptest|test_case|test_matrix|quickcheck)$`)

// marksTest reports whether an attribute is #[test] or one like it, such as #[tokio::test(flavor = "x")].
func marksTest(attribute []token) bool {
	end := slices.IndexFunc(attribute, func(t token) bool { return t.text == "(" || t.text == "]" || t.text == "=" })
	return end > 0 && rustTestAttribute.MatchString(attribute[end-1].text)
}

func holdsTest(tokens []token) bool {
	for i := 0; i < len(tokens); i++ {
		attribute := attributeAt(tokens, i)
		if marksTest(attribute) {
			return true
		}
		i += len(attribute)
	}
	return false
}

// needsTest reports whether the condition of a cfg, with which tokens start, holds only when tests are built.
func needsTest(tokens []token, depth int) bool {
	if len(tokens) < 2 || depth > maxNesting {
		return false
	}
	word := tokens[0].text
	if word != "all" && word != "any" {
		return word == "test" && tokens[1].text != "="
	}
	var parts []bool
	tokens = tokens[:afterGroup(tokens, 1)]
	for i := 2; i < len(tokens)-1; i = afterGroup(tokens, i) {
		if i == 2 || tokens[i-1].text == "," {
			parts = append(parts, needsTest(tokens[i:], depth+1))
		}
	}
	return slices.Contains(parts, true) && (word == "all" || !slices.Contains(parts, false))
}

var rustKinds = []string{"fn", "mod", "impl", "trait", "struct", "enum", "union", "type", "use", "const", "static", "macro_rules"}

// readRest names the item whose heading starts at i. It returns the index after the item, and its body with the braces.
func (it *rustItem) readRest(tokens []token, i int) (end int, body []token) {
	var heading []string
	for assigned := false; i < len(tokens); i = afterGroup(tokens, i) {
		text := tokens[i].text
		if text == ";" {
			i++
			break
		}
		if text == "{" && !assigned && it.kind != "use" {
			body = tokens[i:afterGroup(tokens, i)]
			i += len(body)
			break
		}
		switch {
		case it.kind == "" && text == "!" && len(heading) > 0: // the call of a macro
			it.kind, it.name = text, heading[len(heading)-1]
		case it.kind == "" && slices.Contains(rustKinds, text), it.kind == "const" && text == "fn" && !assigned && !slices.Contains(heading, ":"):
			it.kind, heading = text, nil
		case text != "mut" && text != "!":
			heading = append(heading, text)
		}
		assigned = assigned || text == "=" && slices.Contains([]string{"const", "static", "type"}, it.kind)
	}
	if it.kind == "impl" || it.kind == "use" {
		it.name = strings.Join(heading, " ")
	} else if it.name == "" && len(heading) > 0 {
		it.name = heading[0]
	}
	return i, body
}
