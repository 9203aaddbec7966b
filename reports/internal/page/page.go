// Package page renders a report as one HTML file that asks for nothing else.
//
// The tables and charts are plain markup. Each trial's view is rendered here
// too, and stored compressed; the page's script only unpacks the one that is
// opened. So html/template escapes all foreign text, and behind it the page's
// policy forbids every request and every script but that one.
package page

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"sync"

	"lab/internal/plain"
	"lab/reports/internal/chart"
	"lab/reports/internal/evidence"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

var (
	//go:embed *.html
	markup embed.FS
	//go:embed page.css
	pageStyle string
	//go:embed trial.css
	trialStyle string
	//go:embed page.js
	script string
)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"count":   evidence.Count,
		"seconds": plain.Seconds,
		"plural":  table.Plural,
		"list":    table.List,
		"link":    link,
		"carried": evidence.Carried,
		"tone":    func(t table.Tone) string { return tones[t] },
	}).ParseFS(markup, "*.html"))
})

var tones = map[table.Tone]string{table.Good: "good", table.Bad: "bad", table.Warn: "warn", table.Muted: "dim"}

// Write renders doc, whose cells refer to the trials of p.
func Write(w io.Writer, doc *table.Document, p *pool.Pool, boards []*figures.Board) error {
	hash := sha256.Sum256([]byte(script))
	overview, err := render("page.html", map[string]any{
		"Policy":   fmt.Sprintf("default-src 'none'; script-src 'sha256-%s'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'", base64.StdEncoding.EncodeToString(hash[:])),
		"Style":    template.CSS(chart.Colours + chart.Style + pageStyle + trialStyle),
		"Title":    doc.Title,
		"Facts":    facts(p),
		"Sections": layOut(doc, p, boards),
		"Trials":   trialTable(p),
		"Index":    trialIndex(p),
		"All":      link(pool.Indexes(p.Trials)),
	})
	if err != nil {
		return err
	}
	if _, err := io.WriteString(w, overview); err != nil {
		return err
	}
	if err := writeTrials(w, p); err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "<script type=\"module\">%s</script>\n</body>\n</html>\n", script)
	return err
}

// render also spells out control and direction characters, which the markup itself has none of.
func render(name string, data any) (string, error) {
	var b bytes.Buffer
	err := templates().ExecuteTemplate(&b, name, data)
	return plain.Text(b.String()), err
}
