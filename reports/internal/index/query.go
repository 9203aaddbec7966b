package index

import (
	"context"
	"database/sql"
	"encoding/json"
	"regexp"
	"strings"
	"time"
	"unicode"

	"lab/internal/hint"
	"lab/lab/record"
)

// Query asks for the messages that hold all the words of Text. An empty list allows anything.
type Query struct {
	Text                                   string
	Runs                                   []record.Folder
	Agents, Models, Tasks, Outcomes, Roles []string
	From, Before                           time.Time // of the trial's start; zero is no bound
	Limit                                  int       // of trials; 0 is none
}

// Hit is a trial that matches, with its best message.
type Hit struct {
	Run     string    `json:"run"`
	Trial   string    `json:"trial"`
	Agent   string    `json:"agent"`
	Model   string    `json:"model"`
	Task    string    `json:"task"`
	Outcome string    `json:"outcome"`
	Started time.Time `json:"started"`
	Matches int       `json:"matches"` // how many of its messages match
	Message int       `json:"message"` // counted from 1
	Role    string    `json:"role"`
	Excerpt string    `json:"excerpt"`

	Pieces []string `json:"-"` // of Excerpt; every second one is a word that matched
}

// mark surrounds matches in an excerpt. It is one of Unicode's noncharacters, and is kept out of the index.
const mark = "\uFDD0"

var unmark = strings.NewReplacer(mark, " ", "\x00", " ")

const find = `
WITH found AS MATERIALIZED (SELECT rowid AS text, rank FROM words WHERE words MATCH :match)
SELECT run, name, agent, model, task, outcome, started, count(*), number, role, messages.text, min(rank) AS best, count(*) OVER ()
FROM found JOIN messages USING (text) JOIN trials ON trials.id = trial
WHERE run IN (SELECT value FROM json_each(:runs))
	AND (:agents = 'null' OR agent IN (SELECT value FROM json_each(:agents)))
	AND (:models = 'null' OR model IN (SELECT value FROM json_each(:models)))
	AND (:tasks = 'null' OR task IN (SELECT value FROM json_each(:tasks)))
	AND (:outcomes = 'null' OR outcome IN (SELECT value FROM json_each(:outcomes)))
	AND (:roles = 'null' OR role IN (SELECT value FROM json_each(:roles)))
	AND (:from IS NULL OR started >= :from) AND (:before IS NULL OR started < :before)
GROUP BY trial ORDER BY best, started DESC, run, name LIMIT :limit`

// Search returns the best hits first, and how many there are without the limit.
func (x *Index) Search(ctx context.Context, q Query) (hits []Hit, total int, err error) {
	match, err := Match(q.Text)
	if err != nil {
		return nil, 0, err
	}
	if q.Limit == 0 {
		q.Limit = -1
	}
	rows, err := x.db.QueryContext(ctx, find, sql.Named("match", match), list("runs", q.Runs),
		list("agents", q.Agents), list("models", q.Models), list("tasks", q.Tasks), list("outcomes", q.Outcomes), list("roles", q.Roles),
		bound("from", q.From), bound("before", q.Before), sql.Named("limit", q.Limit))
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	var texts []int64
	for rows.Next() {
		var h Hit
		var started, text int64
		var rank float64
		if err := rows.Scan(&h.Run, &h.Trial, &h.Agent, &h.Model, &h.Task, &h.Outcome, &started, &h.Matches, &h.Message, &h.Role, &text, &rank, &total); err != nil {
			return nil, 0, err
		}
		h.Started = time.Unix(started, 0).UTC()
		hits, texts = append(hits, h), append(texts, text)
	}
	if err := rows.Err(); err != nil {
		return nil, 0, err
	}
	for i, text := range texts {
		var marked string
		err := x.db.QueryRowContext(ctx, `SELECT snippet(words, 0, ?1, ?1, '…', 18) FROM words WHERE words MATCH ?2 AND rowid = ?3`, mark, match, text).Scan(&marked)
		if err != nil {
			return nil, 0, err
		}
		hits[i].Pieces = strings.Split(strings.Join(strings.Fields(marked), " "), mark)
		hits[i].Excerpt = strings.Join(hits[i].Pieces, "")
	}
	return hits, total, nil
}

const maxQuery = 1000

var term = regexp.MustCompile(`"[^"]*"\*?|\S+`)

// Match turns what a user typed into an FTS5 query. Only two things keep a
// meaning: quotes make a phrase, and a closing * a prefix.
func Match(text string) (string, error) {
	if len(text) > maxQuery {
		return "", hint.Usagef("the text to search for is longer than the limit of %d bytes", maxQuery)
	}
	var terms []string
	for _, t := range term.FindAllString(unmark.Replace(strings.ToValidUTF8(text, " ")), -1) {
		if !strings.ContainsFunc(t, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsNumber(r) }) {
			continue
		}
		quoted := `"` + strings.ReplaceAll(t, `"`, " ") + `"`
		if strings.HasSuffix(t, "*") {
			quoted += "*"
		}
		terms = append(terms, quoted)
	}
	if len(terms) == 0 {
		return "", hint.With(hint.Usagef("%q holds no word to search for", text), "search finds words and numbers, and ignores punctuation")
	}
	return strings.Join(terms, " "), nil
}

func list[S ~string](name string, values []S) sql.NamedArg {
	if len(values) == 0 {
		values = nil
	}
	data, _ := json.Marshal(values) // strings always can be
	return sql.Named(name, string(data))
}

func bound(name string, t time.Time) sql.NamedArg {
	return sql.Named(name, sql.NullInt64{Int64: t.Unix(), Valid: !t.IsZero()})
}
