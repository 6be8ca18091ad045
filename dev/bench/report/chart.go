package report

import (
	"fmt"
	"html"
	"strings"
)

const (
	chartWidth = 760
	barStart   = 190
	barWidth   = 480
	lineHeight = 22
)

// Chart draws each scenario's headline as bars from zero, on a scale of its own.
func (r Results) Chart(layout Layout) string {
	var body strings.Builder
	y := 0
	for _, s := range layout.Scenarios {
		rows, longest := r.rowsOf(s.Name), 0.0
		for _, row := range rows {
			median, _ := row.Median(s.Headline)
			longest = max(longest, median)
		}
		if longest == 0 {
			continue
		}
		better := "less"
		if s.Headline == Rate {
			better = "more"
		}
		y += lineHeight + 12
		fmt.Fprintf(&body, `<text x="12" y="%d"><tspan font-weight="bold">%s</tspan> <tspan fill="#57606a">%s; %s is better</tspan></text>`+"\n",
			y, html.EscapeString(s.Title), columnOf(s.Headline).heading, better)
		for _, row := range rows {
			y += lineHeight
			median, ok := row.Median(s.Headline)
			width, label := max(barWidth*median/longest, 0), number(median)
			if !ok {
				label = "not measured"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/><text x="%.1f" y="%[2]d">%[9]s</text>`+"\n",
				barStart-8, y, html.EscapeString(row.Contender), barStart, y-13, width, colour(row.Contender), barStart+width+6, label)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Results of make %s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, chartWidth, y+lineHeight, html.EscapeString(r.Suite), body.String())
}

func colour(contender string) string {
	switch {
	case strings.HasPrefix(contender, "eventkit"):
		return "#0969da"
	case strings.HasPrefix(contender, "limit"):
		return "#d0d7de"
	}
	return "#8c959f"
}
