package main

import (
	"cmp"
	"strings"
	"unicode"

	"golang.org/x/text/width"

	"github.com/kazmaps/eventkit/internal/display"
)

const (
	gap          = "  "
	blank        = "-"
	narrowestCut = 12
)

// column is a table's heading and how its cells may be treated.
type column struct {
	title string
	right bool // numbers
	cut   bool // may be shortened to fit; ids never are, since people copy them
	spare bool // may be left out to fit, the last such column first
	below bool // moves to lines under its row, with the others of its kind, if the table does not fit
	omit  bool // is left out
}

func number(title string) column { return column{title: title, right: true} }

// section is table, followed by an empty line.
func (o *output) section(columns []column, rows [][]string) {
	if o.table(columns, rows); len(rows) > 0 {
		o.line("")
	}
}

// table prints aligned rows for people, and nothing under --json or without rows.
func (o *output) table(columns []column, rows [][]string) {
	if o.json || len(rows) == 0 {
		return
	}
	cells := make([][]string, 1+len(rows))
	widths := make([]int, len(columns))
	for i, c := range columns {
		cells[0], widths[i] = append(cells[0], c.title), textWidth(c.title)
		for r, row := range rows {
			cell := cmp.Or(display.Line(row[i]), blank)
			cells[r+1], widths[i] = append(cells[r+1], cell), max(widths[i], textWidth(cell))
		}
		if c.omit {
			widths[i] = 0
		}
	}
	if o.width > 0 {
		fit(columns, widths, o.width)
	}
	for r, row := range cells {
		var (
			line  strings.Builder
			notes []string
		)
		for i, cell := range row {
			if widths[i] == 0 {
				if columns[i].below && r > 0 && cell != blank {
					notes = append(notes, strings.ToLower(columns[i].title)+": "+cell)
				}
				continue
			}
			cell = clip(cell, widths[i])
			padding := strings.Repeat(" ", widths[i]-textWidth(cell))
			if columns[i].right {
				line.WriteString(padding + cell + gap)
			} else {
				line.WriteString(cell + padding + gap)
			}
		}
		o.raw(strings.TrimRight(line.String(), " ") + "\n")
		o.notes(notes)
	}
}

// notes prints indented text in as few lines as hold it.
func (o *output) notes(notes []string) {
	for len(notes) > 0 {
		line := gap + gap + notes[0]
		for notes = notes[1:]; len(notes) > 0 && textWidth(line+gap+notes[0]) <= o.width; notes = notes[1:] {
			line += gap + notes[0]
		}
		o.raw(clip(line, o.width) + "\n")
	}
}

// fit narrows widths to limit, as far as the columns allow. A width of 0 leaves a column out.
func fit(columns []column, widths []int, limit int) {
	excess := func(cutTo int) int {
		total := -len(gap)
		for i, w := range widths {
			if columns[i].cut {
				w = min(w, cutTo)
			}
			if w > 0 {
				total += w + len(gap)
			}
		}
		return total - limit
	}
	if excess(2*narrowestCut) > 0 {
		for i, c := range columns {
			if c.below {
				widths[i] = 0
			}
		}
	}
	for i := len(columns) - 1; i >= 0 && excess(2*narrowestCut) > 0; i-- {
		if columns[i].spare {
			widths[i] = 0
		}
	}
	cutTo := max(limit, narrowestCut)
	for cutTo > narrowestCut && excess(cutTo) > 0 {
		cutTo--
	}
	for i, c := range columns {
		if c.cut {
			widths[i] = min(widths[i], cutTo)
		}
	}
}

func clip(text string, limit int) string {
	if textWidth(text) <= limit {
		return text
	}
	used := 0
	for at, r := range text {
		if used += runeWidth(r); used >= limit {
			return text[:at] + "…"
		}
	}
	return text
}

func textWidth(text string) (total int) {
	for _, r := range text {
		total += runeWidth(r)
	}
	return total
}

func runeWidth(r rune) int {
	switch kind := width.LookupRune(r).Kind(); {
	case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		return 0
	case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
		return 2
	default:
		return 1
	}
}
