package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/term"

	"github.com/kazmaps/eventkit/internal/display"
)

// output is the only way to the terminal, and lets no control character through.
// Results go to stdout; warnings and progress go to stderr.
type output struct {
	stdout, stderr io.Writer
	json           bool // --json: commands call object instead of line and table
	width          int  // 0: no limit
	interactive    bool // stderr is a terminal
	err            error
}

func newOutput(stdout, stderr io.Writer, getenv func(string) string) *output {
	o := &output{stdout: stdout, stderr: stderr, width: terminalWidth(stdout), interactive: terminalWidth(stderr) > 0}
	if columns, err := strconv.Atoi(getenv("COLUMNS")); err == nil && columns >= 0 {
		o.width = columns
	}
	return o
}

// terminalWidth is 0 for what is no terminal.
func terminalWidth(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return cmp.Or(width, 80)
}

// raw prints text that is ours, as it is. The first failure to write fails the command.
func (o *output) raw(text string) {
	if _, err := io.WriteString(o.stdout, text); o.err == nil {
		o.err = err
	}
}

// line prints one line for people, and nothing under --json.
func (o *output) line(format string, args ...any) {
	if !o.json {
		o.raw(display.Line(fmt.Sprintf(format, args...)) + "\n")
	}
}

// block prints indented lines for people, and nothing under --json.
func (o *output) block(text string) {
	for line := range strings.SplitSeq(display.Lines(strings.TrimRight(text, "\n")), "\n") {
		o.line("  %s", line)
	}
}

// object prints one line of JSON under --json, and otherwise nothing.
func (o *output) object(value any) {
	if !o.json {
		return
	}
	var encoded, line strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		o.err = cmp.Or(o.err, err)
		return
	}
	// JSON itself leaves DEL, the C1 controls and direction marks as they are.
	for _, r := range encoded.String() {
		if r != '\n' && display.Hidden(r) {
			fmt.Fprintf(&line, `\u%04x`, r)
		} else {
			line.WriteRune(r)
		}
	}
	o.raw(line.String())
}

// warn prints one line on stderr.
func (o *output) warn(format string, args ...any) {
	_, _ = io.WriteString(o.stderr, "eventctl: "+display.Line(fmt.Sprintf(format, args...))+"\n")
}

// progress replaces the last line of a terminal; "" clears it.
func (o *output) progress(text string) {
	if o.interactive {
		_, _ = io.WriteString(o.stderr, "\r\x1b[K"+clip(display.Line(text), cmp.Or(o.width, 80)-1))
	}
}
