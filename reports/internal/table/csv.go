package table

import (
	"bytes"
	"encoding/csv"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gocarina/gocsv"

	"lab/internal/plain"
)

// maxCell is a little under the 32,767 characters that Excel keeps of a cell,
// even if each counts twice.
const maxCell = 16000

// formula matches a sign that starts a cell, also where a spreadsheet splits at semicolons.
var formula = regexp.MustCompile(`(^|;)([ "]*[=+@-])`)

// Words is text in a CSV file. It is written on one line, and never as a formula.
type Words string

// MarshalCSV implements gocsv.TypeMarshaller.
func (w Words) MarshalCSV() (string, error) { return w.Cell(), nil }

// Cell is the text as a CSV file holds it.
func (w Words) Cell() string {
	s := string(w)
	if len(s) > maxCell || strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		s = plain.Line(s, maxCell)
	}
	if strings.IndexAny(s, `=+@- "`) == 0 || strings.Contains(s, ";") {
		s = formula.ReplaceAllString(s, "$1'$2")
	}
	return s
}

// CSV writes rows, which are structs with csv tags whose text fields are Words.
// A nil pointer gives an empty cell.
func CSV[Row any](w io.Writer, rows []Row) error {
	data, err := gocsv.MarshalBytes(rows)
	if err != nil {
		return err
	}
	return writeCSV(w, data)
}

// Records writes lines of cells, the first of which names the columns. Text must have been through Words.
func Records(w io.Writer, lines [][]string) error {
	var data bytes.Buffer
	if err := csv.NewWriter(&data).WriteAll(lines); err != nil {
		return err
	}
	return writeCSV(w, data.Bytes())
}

func writeCSV(w io.Writer, data []byte) error {
	// Excel reads UTF-8 only after a byte-order mark, which trips simple scripts.
	if slices.ContainsFunc(data, func(b byte) bool { return b >= utf8.RuneSelf }) {
		data = append([]byte("\ufeff"), data...)
	}
	_, err := w.Write(data)
	return err
}
