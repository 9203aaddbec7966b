package chart

import (
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"lab/lab/record"
	"lab/reports/internal/figures"
)

func TestAxes(t *testing.T) {
	for _, test := range []struct{ values, ticks []float64 }{
		{[]float64{31, 160}, []float64{0, 50, 100, 150, 200}},
		{[]float64{0}, []float64{0, 0.2, 0.4, 0.6, 0.8, 1}},
		{[]float64{0, 9000}, []float64{0, 2000, 4000, 6000, 8000, 10000}},
		{[]float64{12, 400}, []float64{10, 20, 50, 100, 200, 500}},
		{[]float64{1000, 9e6}, []float64{1e3, 1e4, 1e5, 1e6, 1e7}},
	} {
		a := newAxis(test.values, 6)
		if !slices.EqualFunc(a.ticks, test.ticks, func(x, y float64) bool { return math.Abs(x-y) < 1e-9 }) {
			t.Errorf("%v: got ticks %v, want %v", test.values, a.ticks, test.ticks)
		}
	}
}

func TestCrowdedLabelsStayApart(t *testing.T) {
	within := box{42, 26, 350, 276}
	for _, spread := range []float64{0, 4, 18} {
		var dots []spot
		var widths []float64
		for i := range 15 {
			dots, widths = append(dots, spot{320 - spread*float64(i), 54}), append(widths, float64(30+6*i))
		}
		labels := placeLabels(dots, widths, within)
		for i, label := range labels {
			if !within.holds(label) || slices.ContainsFunc(labels[:i], label.overlaps) {
				t.Errorf("with dots %v apart, label %d is at %v", spread, i, label)
			}
		}
	}
}

func row(name string, rate, tokens *float64) *figures.Row {
	return &figures.Row{Agent: record.Agent{Name: name}, PassRate: figures.Figure{Value: rate},
		Tokens: figures.Figure{Value: tokens}, Seconds: figures.Figure{Value: new(3.0)}}
}

func TestPointsLieWhereTheAxesSay(t *testing.T) {
	board := &figures.Board{Rows: []*figures.Row{row("ant", new(0.75), new(2000.0)), row("bee", new(0.25), new(5000.0)), row("cat", new(1.0), nil)}}
	var svg struct {
		Texts []struct {
			X    float64 `xml:"x,attr"`
			Y    float64 `xml:"y,attr"`
			Text string  `xml:",chardata"`
		} `xml:"text"`
		Dots []struct {
			X float64 `xml:"cx,attr"`
			Y float64 `xml:"cy,attr"`
		} `xml:"g>circle"`
	}
	if err := xml.Unmarshal([]byte(Of(board)[0].SVG(440, nil)), &svg); err != nil {
		t.Fatal(err)
	}
	at := map[string]spot{}
	for _, text := range svg.Texts {
		at[text.Text] = spot{text.X, text.Y - 4} // a tick's baseline is below its rule
	}
	if got, want := fmt.Sprint(svg.Dots), fmt.Sprint([]spot{{at["5k"].x, at["25%"].y}, {at["2k"].x, at["75%"].y}}); got != want {
		t.Errorf("got dots %s, want %s", got, want)
	}
	if _, said := at["Unknown, so not drawn: cat"]; !said {
		t.Errorf("an agent is missing without a word: %v", at)
	}
}

func TestFileSaysWhatCannotBeCompared(t *testing.T) {
	var file strings.Builder
	board := &figures.Board{Model: record.Model{Rehearsal: true}, Machines: []int{0, 1}, Rows: []*figures.Row{row("ant", new(1.0), new(10.0))}}
	if err := Write(&file, []*figures.Board{board}); err != nil {
		t.Fatal(err)
	}
	if svg := file.String(); strings.Count(svg, "<circle") != 1 || !strings.Contains(svg, "different hardware") || !strings.Contains(svg, "Rehearsal") {
		t.Errorf("want one dot, and both cautions:\n%s", svg)
	}
}
