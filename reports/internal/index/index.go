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
	"strings"
	"time"

	"github.com/gofrs/flock"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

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
