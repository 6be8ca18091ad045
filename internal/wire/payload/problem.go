package payload

import (
	"cmp"
	"fmt"
)

// problem is an error at a path such as "tags[2]", built up as it is returned.
type problem struct {
	path, text string
	cause      error
}

func problemf(format string, args ...any) error {
	return &problem{text: fmt.Sprintf(format, args...)}
}

func (p *problem) Unwrap() error { return p.cause }

func (p *problem) Error() string { return cmp.Or(p.path, "payload") + " " + p.text }

// under puts a field's name or an index in brackets before err's path.
func under(step string, err error) error {
	p, ok := err.(*problem) //nolint:errorlint // never wrapped on its way up
	if !ok {
		return err
	}
	if p.path != "" && p.path[0] != '[' {
		step += "."
	}
	p.path = step + p.path
	return p
}
