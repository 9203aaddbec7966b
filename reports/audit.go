package reports

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/internal/userfile"
	"lab/reports/internal/audit"
	"lab/reports/internal/table"
)

// Audit tells, for a run at several privacy levels, whom each agent called and which level silences it.
type Audit struct{ audit *audit.Audit }

// LoadAudit reads one run folder.
func LoadAudit(dir string) (*Audit, error) {
	a, err := audit.Load(dir)
	if err != nil {
		return nil, err
	}
	return &Audit{a}, nil
}

// Print writes the audit for a terminal, in colour only if w is one.
func (a *Audit) Print(w io.Writer) error { return a.audit.Document().Print(w) }

// Write replaces audit.md, audit.csv, files.csv and accesses.csv in the folder dir.
func (a *Audit) Write(dir string) error {
	return errors.Join(
		writeFile(dir, "audit.md", a.audit.Document().Markdown),
		writeSheet(dir, "audit.csv", a.audit.Rows()),
		writeSheet(dir, "files.csv", a.audit.Files()),
		writeSheet(dir, "accesses.csv", a.audit.Accesses()),
	)
}

// Expected is the destinations that agents may try.
type Expected struct {
	file string
	list audit.Expected
}

// ReadExpected reads a file with a destination on each line, such as
// "*.example.com" or "example.com/v1", perhaps followed by the strictest
// privacy level at which it is allowed.
func ReadExpected(file string) (*Expected, error) {
	text, err := userfile.Read(file)
	if err != nil {
		return nil, err
	}
	list, err := audit.ParseExpected(file, string(text))
	if err != nil {
		return nil, err
	}
	return &Expected{file, list}, nil
}

// Check returns an error if an agent tried a destination that is not expected
// or sent a planted secret, or if the audit is too incomplete to tell.
func (a *Audit) Check(expected *Expected) error {
	const most = 40
	secrets := a.audit.SentSecrets()
	secrets = secrets[:min(len(secrets), most)]
	if surprises := a.audit.Surprises(expected.list); len(surprises) > 0 {
		lines := []string{fmt.Sprintf("%s does not list %s:", expected.file, table.Plural(len(surprises), "destination"))}
		for _, s := range surprises[:min(len(surprises), most)] {
			lines = append(lines, fmt.Sprintf("  %s: %s (%s)", s.Agent, plain.Line(s.Place, 200), strings.Join(s.Levels, ", ")))
		}
		return hint.With(hint.Check(errors.New(strings.Join(append(lines, secrets...), "\n"))), "audit.md shows what was sent; to allow a destination, add its host to %s", expected.file)
	}
	if len(secrets) > 0 {
		return hint.With(hint.Check(errors.New(strings.Join(secrets, "\n"))), "audit.md shows what was sent")
	}
	for _, agent := range a.audit.Agents {
		if why := agent.Unvouched(); why != "" {
			return hint.With(fmt.Errorf("the audit cannot vouch for %s: %s", agent.Name, why), "its agent.log, under trials/, may say why")
		}
	}
	return nil
}
