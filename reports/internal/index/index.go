// Package index is a full-text index of transcripts, in SQLite's FTS5. It holds
// nothing that the run folders do not, so it can be deleted at any time.
package index

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/gofrs/flock"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/lab/record"
	"lab/netwatch/event"
)

// The name changes with the schema.
const fileName = "index-1.db"

// A text is stored once, since every trial of an agent repeats its system prompt.
const schema = `
CREATE TABLE IF NOT EXISTS trials (id INTEGER PRIMARY KEY, run TEXT, name TEXT, stamp TEXT,
	agent TEXT, model TEXT, task TEXT, outcome TEXT, started INTEGER, UNIQUE (run, name));
CREATE TABLE IF NOT EXISTS texts (id INTEGER PRIMARY KEY, hash BLOB UNIQUE);
CREATE TABLE IF NOT EXISTS messages (trial INTEGER REFERENCES trials ON DELETE CASCADE, number INTEGER,
	role TEXT, text INTEGER, PRIMARY KEY (trial, number)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS messages_by_text ON messages (text);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (body, tokenize = 'porter unicode61');`

// Index is an open index.
type Index struct {
	db *sql.DB
}

// Use opens the index in dir and calls do, one caller at a time. If the index
// turns out to be damaged, it is emptied and do is called once more.
func Use(ctx context.Context, dir string, do func(*Index) error) error {
	if err := home.MkdirAll(dir); err != nil {
		return err
	}
	if err := os.Chmod(dir, 0o700); err != nil { // it quotes runs that may be private
		return err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()

	path := filepath.Join(dir, fileName)
	err := use(ctx, path, do)
	if e, ok := errors.AsType[*sqlite.Error](err); ok && (e.Code()&0xff == codes.SQLITE_CORRUPT || e.Code() == codes.SQLITE_NOTADB) {
		if err = errors.Join(os.Remove(path), os.RemoveAll(path+"-journal")); err == nil {
			err = use(ctx, path, do)
		}
	}
	return errors.Join(err, home.Give(dir))
}

func use(ctx context.Context, path string, do func(*Index) error) error {
	source := url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=foreign_keys(1)&_pragma=secure_delete(1)"}
	db, err := sql.Open("sqlite", source.String())
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return do(&Index{db})
}

// Update reads the trials of a run that are new or changed, and drops those that
// are gone. The folder's path is absolute. Unreadable trials are passed to skip.
func (x *Index) Update(ctx context.Context, f record.Folder, run *record.Run, skip func(error)) error {
	tx, err := x.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit

	stale, err := pairs(tx.QueryContext(ctx, `SELECT name, stamp FROM trials WHERE run = ?`, f))
	if err != nil {
		return err
	}
	fresh := map[string]string{}
	for _, key := range run.Plan {
		if stamp := stampOf(f, key.ID); stamp == stale[key.ID] {
			delete(stale, key.ID)
		} else {
			fresh[key.ID] = stamp
		}
	}
	for name := range stale {
		if _, err := tx.ExecContext(ctx, `DELETE FROM trials WHERE run = ? AND name = ?`, f, name); err != nil {
			return err
		}
	}
	for id, stamp := range fresh {
		t, err := f.Trial(id)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		transcript, readErr := record.ReadLines[event.Message](f, id, record.FileTranscript)
		if err := errors.Join(err, readErr); err != nil {
			skip(err)
		} else if err := add(ctx, tx, f, t, stamp, transcript); err != nil {
			return err
		}
	}
	if len(stale) > 0 {
		if _, err := tx.ExecContext(ctx, dropUnusedTexts); err != nil {
			return err
		}
	}
	return tx.Commit()
}

const dropUnusedTexts = `
DELETE FROM words WHERE rowid IN (SELECT id FROM texts WHERE id NOT IN (SELECT text FROM messages));
DELETE FROM texts WHERE id NOT IN (SELECT text FROM messages);`

// Prune drops the runs whose folders are gone, as if their plans had become empty.
func (x *Index) Prune(ctx context.Context) error {
	runs, err := pairs(x.db.QueryContext(ctx, `SELECT DISTINCT run, '' FROM trials`))
	for run := range runs {
		if _, gone := os.Stat(run); err == nil && errors.Is(gone, fs.ErrNotExist) {
			err = x.Update(ctx, record.Folder(run), &record.Run{}, nil)
		}
	}
	return err
}

// stampOf changes whenever the trial is run again or regraded. It is "" for a trial not yet begun.
func stampOf(f record.Folder, id string) string {
	stamp := ""
	for _, name := range []string{record.FileTrial, record.FileTranscript} {
		if info, err := os.Stat(filepath.Join(f.TrialDir(id), name)); err == nil {
			stamp += fmt.Sprint(info.Size(), info.ModTime().UnixNano(), ";")
		}
	}
	return stamp
}

func add(ctx context.Context, tx *sql.Tx, f record.Folder, t *record.Trial, stamp string, transcript []event.Message) error {
	var trial int64
	err := tx.QueryRowContext(ctx, `INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id`,
		f, t.ID, stamp, t.Agent, t.Model, t.Task, t.Outcome, t.Started.Unix()).Scan(&trial)
	if err != nil {
		return err
	}
	for i, m := range transcript {
		text, err := store(ctx, tx, wordsOf(m))
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `INSERT INTO messages VALUES (?, ?, ?, ?)`, trial, i+1, m.Role, text); err != nil {
			return err
		}
	}
	return nil
}

func store(ctx context.Context, tx *sql.Tx, body string) (id int64, err error) {
	hash := sha256.Sum256([]byte(body))
	err = tx.QueryRowContext(ctx, `SELECT id FROM texts WHERE hash = ?`, hash[:]).Scan(&id)
	if !errors.Is(err, sql.ErrNoRows) {
		return id, err
	}
	if err := tx.QueryRowContext(ctx, `INSERT INTO texts VALUES (NULL, ?) RETURNING id`, hash[:]).Scan(&id); err != nil {
		return 0, err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO words (rowid, body) VALUES (?, ?)`, id, body)
	return id, err
}

// wordsOf is all that a message says. JSON is decoded, or "\nimport" would be the word "nimport".
func wordsOf(m event.Message) string {
	parts := []string{m.Reasoning, decoded(m.Text)}
	for _, c := range m.Calls {
		parts = append(parts, c.Name, decoded(c.Arguments))
	}
	return unmark.Replace(strings.TrimSpace(strings.Join(parts, "\n")))
}

func decoded(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	var words strings.Builder
	dec := json.NewDecoder(strings.NewReader(text))
	dec.UseNumber()
	for token, err := dec.Token(); err == nil; token, err = dec.Token() {
		if _, bracket := token.(json.Delim); !bracket && token != nil {
			fmt.Fprint(&words, token, " ")
		}
	}
	return words.String()
}

// pairs reads the result of a query for keys and values.
func pairs(rows *sql.Rows, err error) (map[string]string, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := map[string]string{}
	for rows.Next() {
		var key, value string
		if err := rows.Scan(&key, &value); err != nil {
			return nil, err
		}
		found[key] = value
	}
	return found, rows.Err()
}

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
