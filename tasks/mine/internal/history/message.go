package history

import (
	"context"
	"regexp"
	"strings"
)

var (
	hashLike   = regexp.MustCompile(`\b[0-9a-f]{7,64}\b`)
	emptyLines = regexp.MustCompile(`\n{3,}`)

	// signOff matches a person's trailer, which a squashed commit has in the middle of its message.
	signOff = regexp.MustCompile(`(?mi)^(?:signed-off|co-authored)-by: .*<\S+@\S+>[ \t]*$`)
	// trailer matches one trailer, with the indented lines that continue it.
	trailer = regexp.MustCompile(`(?m)^\S.*(?:\n[ \t].*)*\n?`)
	// bookkeeping matches the trailers that name people, reviews and tickets. Any other may be a part of the requirement.
	bookkeeping = regexp.MustCompile(`(?i)^(?:` + strings.Join([]string{
		`\(cherry picked from `,
		`(?:signed-off|co-authored|co-developed|reviewed|acked|tested|reported|suggested|helped|approved|assisted)-by *:`,
		`(?:reviewed-on|reviewers?|pr-url|git-svn-id|[\w-]*trybot[\w-]*|auto-submit|commit-queue) *:`,
		`(?:[\w-]+-by|cc) *:.*@`,
		`(?:change-id|[\w-]+-(?:revid|source-id)) *: *\S+\s*$`,
		`fixes *: *[0-9a-f]{7,} \(".*"\)\s*$`,
		`(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|bugs?|issues?|refs?|references?|related(?:-to)?|see(?:-also)?|link|ticket|jira|updates|pr) *:` +
			`(?:[\s,]*(?:https?://\S+|[\w./-]*[#!]\d+|[a-z]+[-/:]\d+|\d+|[0-9a-f]{7,}))+[\s.]*$`,
	}, "|") + `)`)
)

// message returns a commit's message without its bookkeeping, quoted diffs and the hashes of commits.
func (r *Repository) message(ctx context.Context, hash string) (string, error) {
	out, err := r.git(ctx, "log", "-1", "--format=%B%x00%(trailers)", hash)
	if err != nil {
		return "", err
	}
	patch, err := r.git(ctx, "diff-tree", "-p", "--unified=0", "--no-renames", hash)
	if err != nil {
		return "", err
	}
	text, trailers, _ := strings.Cut(out, "\x00")
	return hashLike.ReplaceAllStringFunc(tidy(text, trailers, patch), func(word string) string {
		// git also takes the name of a branch or a tag, which the hash then does not start with.
		if full, _ := r.git(ctx, "rev-parse", "--verify", "--quiet", word+"^{commit}"); strings.HasPrefix(full, word) {
			return "an earlier commit"
		}
		return word
	}), nil
}

// tidy removes bookkeeping and quoted diffs from a message. trailers is the part of it that git takes for trailers.
func tidy(text, trailers, patch string) string {
	trailers = strings.TrimSpace(trailers)
	if i := strings.LastIndex(text, trailers); i >= 0 {
		kept := trailer.ReplaceAllStringFunc(trailers, func(one string) string {
			if bookkeeping.MatchString(one) {
				return ""
			}
			return one
		})
		text = text[:i] + kept + text[i+len(trailers):]
	}
	subject, body, _ := strings.Cut(strings.ToValidUTF8(strings.ReplaceAll(text, "\r", ""), "?"), "\n")
	text = subject + "\n" + changesOf(patch).unquote(signOff.ReplaceAllString(body, ""))
	return strings.TrimSpace(emptyLines.ReplaceAllString(text, "\n\n"))
}
