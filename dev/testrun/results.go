package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

const module = "github.com/kazmaps/eventkit/"

// excusedSkip marks the one skip that CI accepts: the public test vectors are
// kept outside the repository.
const excusedSkip = "shared/vectors"

type results struct {
	passed  int
	failed  []string
	skipped []string // each with its reason
}

// follow reads the stream of "go test -json" to its end. It shows each package's
// result, and the output of the tests that fail or never finish.
func follow(events io.Reader, out io.Writer) (results, error) {
	var r results
	running := map[string][]string{} // output so far, by "package test"
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var e struct{ Action, Package, Test, Output string }
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil {
			fmt.Fprintln(out, lines.Text())
			continue
		}
		name := strings.TrimPrefix(e.Package, module) + " " + e.Test
		switch {
		case e.Test == "" && e.Action == "fail":
			for _, test := range slices.Sorted(maps.Keys(running)) {
				if strings.HasPrefix(test, name) && len(running[test]) > 0 {
					fmt.Fprintf(out, "--- UNFINISHED: %s\n%s", test, strings.Join(running[test], ""))
				}
			}
			if !slices.ContainsFunc(r.failed, func(test string) bool { return strings.HasPrefix(test, name) }) {
				r.failed = append(r.failed, name+"(the package as a whole)")
			}
		case e.Test == "":
			if e.Output != "PASS\n" && !strings.HasPrefix(e.Output, "?") {
				fmt.Fprint(out, e.Output)
			}
		case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "):
			running[name] = append(running[name], e.Output)
		case e.Action == "pass":
			r.passed++
			delete(running, name)
		case e.Action == "fail":
			r.failed = append(r.failed, name)
			fmt.Fprint(out, strings.Join(running[name], ""))
			delete(running, name)
		case e.Action == "skip":
			r.skipped = append(r.skipped, name+": "+skipReason(running[name]))
			delete(running, name)
		}
	}
	return r, lines.Err()
}

func skipReason(output []string) string {
	for _, line := range slices.Backward(output) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "--- SKIP") {
			return line
		}
	}
	return "no reason given"
}

func (r results) print(out io.Writer) {
	for _, test := range r.skipped {
		fmt.Fprintln(out, "SKIPPED", test)
	}
	for _, test := range r.failed {
		fmt.Fprintln(out, "FAILED", test)
	}
	fmt.Fprintf(out, "%d passed, %d failed, %d skipped\n", r.passed, len(r.failed), len(r.skipped))
}

func (r results) verdict(strict bool) error {
	switch {
	case len(r.failed) > 0:
		return errors.New("tests failed")
	case r.passed+len(r.skipped) == 0:
		return errors.New("no test ran")
	case strict && slices.ContainsFunc(r.skipped, func(skip string) bool { return !strings.Contains(skip, excusedSkip) }):
		return errors.New("CI must run every test, and some were skipped")
	}
	return nil
}
