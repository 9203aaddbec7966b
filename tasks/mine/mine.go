//go:build linux

// Package mine makes tasks from the history of a git repository.
package mine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/gofrs/flock"
	"github.com/pelletier/go-toml/v2"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/internal/plain"
	"lab/sandbox"
	"lab/tasks"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/project"
	"lab/tasks/internal/taskdir"
	"lab/tasks/mine/internal/history"
)

const (
	dirMining = ".mining" // the clone, and the task that is being tried

	// mostBroken is how many candidates in a row may fail to install or to run any test, before mining gives up.
	mostBroken = 8
)

// Options say what to mine.
type Options struct {
	Repository string // a folder or a git URL
	Out        string // the folder of tasks; one that an earlier call began is continued
	Limit      int    // how many tasks Out is to hold; 0 for all
	Commit     string // mine only this one
	Test       string // the command that runs the tests, if the project's files are not to say
	Install    string // the command that installs the dependencies, likewise
	Log        io.Writer
}

// Yield is what came of the commits that mining has looked at, in earlier calls too.
type Yield struct {
	Kept    int
	Dropped map[string]int // by reason
}

type miner struct {
	Options
	sandbox    *sandbox.Sandbox
	repository *history.Repository
	mined      mined
	installs   map[string]error // those that failed, by the settings and files that they had
	told       map[string]bool  // the cautions that the user has had
	clockError error            // why the tests cannot run at another date
}

// A brokenProject is a candidate whose tests cannot run at all. The cause may pass, so it is tried again next time.
type brokenProject struct {
	history.Dropped
	detail string
}

// Run makes a task of each commit whose code change makes some of its tests pass, newest first.
// It runs the repository's code only in jails. After an error, the finished tasks are kept and counted.
func Run(ctx context.Context, sb *sandbox.Sandbox, opts Options) (yield Yield, err error) {
	m := &miner{Options: opts, sandbox: sb, installs: map[string]error{}, told: map[string]bool{}}
	m.Log = cmp.Or(m.Log, io.Discard)
	unlock, err := m.openFolder()
	if err != nil {
		return yield, err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	if m.repository, err = history.Clone(ctx, m.Repository, filepath.Join(m.Out, dirMining, "clone")); err != nil {
		return yield, err
	}
	commits, err := m.repository.Commits(ctx, strings.TrimSpace(m.Commit))
	if err != nil {
		return yield, err
	}
	newest, err := m.repository.Files(ctx, cmp.Or(strings.TrimSpace(m.Commit), "HEAD"))
	if err == nil {
		_, err = project.Detect(newest, nil, m.request())
	}
	if err != nil {
		return yield, hint.Usage(err)
	}
	for _, caution := range m.repository.Cautions(ctx) {
		fmt.Fprintln(m.Log, caution)
	}
	if err := m.noteTasks(commits...); err != nil {
		return yield, err
	}
	return m.mineAll(ctx, commits)
}

func (m *miner) request() project.Request {
	return project.Request{Folder: m.repository.Folder, Test: m.Test, Install: m.Install}
}

// Subject returns the subject of the commit that a task was mined from, as its prompt has it, or "" for any other task.
func Subject(t *tasks.Task) string { return history.Subject(t.Prompt) }

// openFolder locks Out, and reads what an earlier call left in it.
func (m *miner) openFolder() (unlock func() error, err error) {
	if m.Out, err = filepath.Abs(m.Out); err != nil {
		return nil, err
	}
	if err := home.MkdirAll(m.Out); err != nil {
		return nil, hint.Usage(err)
	}
	lock := flock.New(m.Out, flock.SetFlag(os.O_RDONLY))
	if locked, err := lock.TryLock(); !locked {
		return nil, cmp.Or(err, hint.Usagef("another lab is mining into %s", m.Out))
	}
	m.mined = readMined(m.Out, m.Test, m.Install)
	scratch := filepath.Join(m.Out, dirMining)
	unlock = func() error { return errors.Join(os.RemoveAll(scratch), lock.Close()) }
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o755)); err != nil {
		return nil, errors.Join(err, unlock())
	}
	return unlock, nil
}

func (m *miner) mineAll(ctx context.Context, commits []string) (Yield, error) {
	yield, broken := Yield{Dropped: map[string]int{}}, 0
	for i, hash := range commits {
		if m.Limit > 0 && yield.Kept >= m.Limit {
			break
		}
		err := m.mine(ctx, hash, fmt.Sprintf("[commit %d of %d, %d kept] %.10s", i+1, len(commits), yield.Kept, hash))
		reason, dropped := errors.AsType[history.Dropped](err)
		cause, isBroken := errors.AsType[brokenProject](err)
		switch {
		case ctx.Err() != nil:
			return yield, ctx.Err()
		case err == nil:
			yield.Kept++
			broken = 0
		case dropped:
			yield.Dropped[string(reason)]++
		case !isBroken:
			return yield, fmt.Errorf("commit %.10s: %w", hash, err)
		default:
			yield.Dropped[cause.Error()]++
			if broken++; broken == mostBroken {
				fmt.Fprintf(m.Log, "Stopping, because the tests of %d candidates cannot run, with no task kept between them. The last one said:\n%s\n", broken, cause.detail)
				return yield, nil
			}
			if broken == 1 {
				fmt.Fprintln(m.Log, cause.detail)
			}
		}
	}
	return yield, nil
}

// mine keeps one commit as a task, or says why not. label starts its line of progress.
func (m *miner) mine(ctx context.Context, hash, label string) error {
	if m.hasTask(hash) {
		return nil
	}
	if m.mined.Kept[hash] && m.Commit == "" {
		return deleted
	}
	if reason, tried := m.mined.Dropped[hash]; tried && m.Commit == "" {
		return history.Dropped(reason)
	}
	change, err := m.repository.Read(ctx, hash, m.request())
	if err != nil {
		return err
	}
	began := time.Now()
	if err = m.keep(ctx, change, m.taskFolder(hash)); err == nil {
		err = m.noteTasks(hash)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	m.caution(change)
	result := "kept, with " + english.Plural(len(change.Settings.Tests.Names), "test", "") + " to make pass"
	if err != nil {
		result = "dropped, because " + err.Error()
	}
	fmt.Fprintf(m.Log, "%s %s (%.0f s)\n", label, jailed.OneLine(result), time.Since(began).Seconds())
	if reason, dropped := errors.AsType[history.Dropped](err); dropped {
		m.mined.Dropped[hash] = string(reason)
		return cmp.Or(m.save(), err)
	}
	return err
}

// caution names the files that a task lacks for their secrets, and a copy of the project that cannot be hidden.
func (m *miner) caution(change *history.Change) {
	for _, name := range change.Withheld {
		m.tellOnce("The tasks will lack " + plain.Line(name, 200) + ", because such a file usually holds secrets, and the project has removed or ignored it.")
	}
	if folder := sandbox.BundledInNPM(change.Settings.NPMName); folder != "" {
		m.tellOnce("npm needs its own copy of this project, in " + plain.Line(folder, 200) + ". That copy may hold the answers, and an agent can read it.")
	}
}

func (m *miner) tellOnce(text string) {
	if !m.told[text] {
		m.told[text] = true
		fmt.Fprintln(m.Log, text)
	}
}

// keep writes the task beside dir, finds its tests, and only then gives it its name.
func (m *miner) keep(ctx context.Context, change *history.Change, dir string) error {
	draft := filepath.Join(m.Out, dirMining, filepath.Base(dir))
	defer os.RemoveAll(draft)
	settings := &change.Settings
	settings.Git, settings.Timeout, settings.VerifyTimeout = true, "15m", "10m"
	for found := false; !found; { // each further round has fewer files in its solution
		if err := os.RemoveAll(draft); err != nil {
			return err
		}
		if err := change.Write(ctx, draft); err != nil {
			return err
		}
		if err := writeSettings(draft, settings); err != nil {
			return err
		}
		fixtures, err := m.findTests(ctx, draft, change)
		if found = len(fixtures) == 0; !found {
			err = change.GiveToTests(ctx, fixtures)
		}
		if err != nil {
			return err
		}
	}
	err := os.WriteFile(filepath.Join(draft, taskdir.Prompt), []byte(change.Prompt()), 0o644)
	if err := errors.Join(err, writeSettings(draft, settings), home.Give(draft)); err != nil {
		return err
	}
	return os.Rename(draft, dir)
}

func writeSettings(dir string, settings *project.Settings) error {
	text, err := toml.Marshal(settings)
	return errors.Join(err, os.WriteFile(filepath.Join(dir, taskdir.Settings), text, 0o644))
}
