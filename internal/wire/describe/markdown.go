package describe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/kazmaps/eventkit/topics"
)

// Markdown returns the catalog page.
func Markdown(title string, entries []Event) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "# %s events\n\n", prose(title))
	b.WriteString("This page is generated from the catalog in the code; change it there.\n\n" +
		"Delivery is at least once, and consumers deduplicate on the event id. Order is kept per aggregate, whose id is the\n" +
		"Kafka key. Consumers ignore fields that they do not know.\n\n" +
		"| Event | Publisher | Consumers | Retention |\n|---|---|---|---|\n")
	for _, e := range entries {
		fmt.Fprintf(&b, "| [%s](#%s) | %s | %s | %s |\n", prose(e.Name()), anchor(e.Name()), prose(e.Publisher), e.consumers(), days(e.Retention))
	}
	b.WriteString("\n## Who sends what to whom\n\n")
	writeDiagram(&b, entries)
	for _, e := range entries {
		e.writeSection(&b)
	}
	return b.Bytes()
}

func (e Event) writeSection(b *bytes.Buffer) {
	fmt.Fprintf(b, "\n## %s\n\n", prose(e.Name()))
	if e.Purpose != "" {
		fmt.Fprintf(b, "%s\n\n", prose(e.Purpose))
	}
	publisher := prose(e.Publisher)
	if e.Internal {
		publisher += " (internal: no other service may subscribe)"
	}
	if e.External {
		publisher += " (external: its records may have no headers)"
	}
	b.WriteString("| | |\n|---|---|\n")
	for _, row := range [][2]string{
		{"Topic", code(e.Topic)},
		{"Publisher", publisher},
		{"Version", e.Version},
		{"Consumers", e.consumers()},
		{"Retention", days(e.Retention)},
		{"Dead letters", code(topics.DLQ(e.Topic)) + ", " + days(topics.DeadLetters)},
	} {
		fmt.Fprintf(b, "| %s | %s |\n", row[0], row[1])
	}
	if e.IDHeader != "" {
		fmt.Fprintf(b, "| Id header | %s |\n", code(e.IDHeader))
	}
	if e.GoType != nil {
		fmt.Fprintf(b, "| Go type | %s |\n", code(e.GoType.String()))
	}
	e.writeFields(b)

	var value bytes.Buffer
	_ = json.Indent(&value, e.Example.Value, "", "  ") // our own output is valid
	fmt.Fprintf(b, "\nExample, with the key %s:\n\n```json\n%s\n```\n", code(string(e.Example.Key)), &value)
}

func (e Event) writeFields(b *bytes.Buffer) {
	described := slices.ContainsFunc(e.Fields(), func(f Field) bool { return f.Description != "" })
	if described {
		b.WriteString("\n| Field | Type | Required | Notes |\n|---|---|---|---|\n")
	} else {
		b.WriteString("\n| Field | Type | Required |\n|---|---|---|\n")
	}
	for _, f := range e.Fields() {
		required := "no"
		if f.Path == f.Parent+"[]" || f.Path == f.Parent+"{}" {
			required = ""
		} else if f.Required {
			required = "yes"
		}
		fmt.Fprintf(b, "| %s | %s | %s |", code(f.Path), f.Kind, required)
		if described {
			fmt.Fprintf(b, " %s |", prose(f.Description))
		}
		b.WriteByte('\n')
	}
}

func (e Event) consumers() string { return cmp.Or(prose(strings.Join(e.Consumers, ", ")), "none") }

// writeDiagram draws publishers, topics and consumers in three columns. An arrow
// names its events when the topic does not.
func writeDiagram(b *bytes.Buffer, entries []Event) {
	b.WriteString("```mermaid\nflowchart LR\n")
	ids := map[[2]string]string{}
	node := func(column, name, shape string) string {
		key := [2]string{column, name}
		if ids[key] == "" {
			ids[key] = fmt.Sprintf("%s%d", column, len(ids))
			fmt.Fprintf(b, "  %s"+shape+"\n", ids[key], label(name))
		}
		return ids[key]
	}
	var arrows [][2]string
	events := map[[2]string][]string{}
	connect := func(from, to string, e Event) {
		arrow := [2]string{from, to}
		if !slices.Contains(arrows, arrow) {
			arrows = append(arrows, arrow)
		}
		if e.Type != e.Topic && !slices.Contains(events[arrow], label(e.Type)) {
			events[arrow] = append(events[arrow], label(e.Type))
		}
	}
	for _, e := range entries {
		publisher, topic := node("p", e.Publisher, `(["%s"])`), node("t", e.Topic, `["%s"]`)
		connect(publisher, topic, e)
		for _, consumer := range e.Consumers {
			connect(topic, node("c", consumer, `(["%s"])`), e)
		}
	}
	for _, arrow := range arrows {
		if names := events[arrow]; len(names) > 0 {
			fmt.Fprintf(b, "  %s -->|\"%s\"| %s\n", arrow[0], strings.Join(names, "<br>"), arrow[1])
		} else {
			fmt.Fprintf(b, "  %s --> %s\n", arrow[0], arrow[1])
		}
	}
	b.WriteString("```\n")
}

func days(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d == day:
		return "1 day"
	case d%day == 0:
		return fmt.Sprintf("%d days", d/day)
	default:
		return d.String()
	}
}

var (
	proseEscaper = strings.NewReplacer(`\`, `\\`, "`", "\\`", "*", `\*`, "[", `\[`, "]", `\]`, "|", `\|`, "#", `\#`, "~", `\~`,
		"<", "&lt;", ">", "&gt;", "&", "&amp;", " _", ` \_`)
	labelEscaper = strings.NewReplacer("#", "#35;", `"`, "#quot;", "<", "#lt;", ">", "#gt;", "&", "#amp;", "`", "#96;", "|", "#124;")
)

// prose keeps text as text, on one line, in a paragraph or a table.
func prose(s string) string {
	return proseEscaper.Replace(" " + strings.Join(strings.Fields(s), " "))[1:]
}

func label(s string) string { return labelEscaper.Replace(s) }

func code(s string) string {
	if strings.ContainsAny(s, "`|") {
		return prose(s)
	}
	return "`" + s + "`"
}

// anchor is the fragment that GitHub and GitLab give a heading.
func anchor(heading string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case r == '-' || r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r):
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
}
