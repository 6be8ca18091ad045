package contract

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// committedLines returns every line that a file has had in the commits leading to
// HEAD. Outside a git repository there are none. If git cannot read the
// repository, that is an error in CI only, where the check must not weaken unseen.
func committedLines(path string) ([][]byte, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	root, ok := findUpwards(filepath.Dir(path), ".git")
	if !ok {
		return nil, nil
	}
	patches, err := gitLog(root, path)
	if err != nil && os.Getenv("CI") != "" {
		return nil, fmt.Errorf("contract: reading the history of %s: %w", path, err)
	}
	var lines [][]byte
	for line := range bytes.Lines(patches) {
		if added, ok := bytes.CutPrefix(line, []byte("+")); ok {
			lines = append(lines, added)
		}
	}
	return lines, nil
}

func gitLog(root, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	git := func(args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, "git", args...) //nolint:gosec // fixed arguments and the caller's own path
		cmd.Dir = root
		return cmd.Output()
	}
	_, err := git("rev-parse", "--quiet", "--verify", "HEAD")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil, nil // no commit yet
	}
	if shallow, _ := git("rev-parse", "--is-shallow-repository"); bytes.HasPrefix(shallow, []byte("true")) {
		slog.Warn("contract: this is a shallow clone, so an edit of the baseline can hide a breaking change: fetch the whole history (git fetch --unshallow)",
			"baseline", path)
	}
	relative, err := filepath.Rel(root, path)
	if err != nil {
		return nil, err
	}
	patches, err := git("--literal-pathspecs", "log", "--reverse", "--format=", "--patch", "--root", "-m", "--text", "--no-follow",
		"--no-color", "--no-ext-diff", "--no-textconv", "HEAD", "--", relative)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("git: %s", bytes.TrimSpace(exit.Stderr))
	}
	return patches, err
}

// findUpwards returns the nearest directory at or above dir that holds name.
func findUpwards(dir, name string) (string, bool) {
	for {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return dir, true
		}
		if dir == filepath.Dir(dir) {
			return "", false
		}
		dir = filepath.Dir(dir)
	}
}
