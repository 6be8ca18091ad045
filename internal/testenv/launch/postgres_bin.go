package launch

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

// postgresBin finds an installed server that can run in dir, or has download put one there.
func postgresBin(ctx context.Context, dir string, download func(string) (string, error)) (string, error) {
	for _, initdb := range installedInitdbs() {
		// As root, this also rules out what lies where the user nobody cannot reach.
		bin := filepath.Dir(initdb)
		probe := command(filepath.Join(bin, "postgres"), "--version")
		if unprivileged(probe, dir) == nil && Run(ctx, probe) == nil {
			return bin, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	if download == nil {
		return "", fmt.Errorf("postgres is %w", ErrNotInstalled)
	}
	return download(dir)
}

// installedInitdbs lists the initdb on PATH, then those that Debian's, Red Hat's
// and Homebrew's packages keep off it, newest first.
func installedInitdbs() []string {
	var found []string
	if path, err := exec.LookPath("initdb"); err == nil {
		if path, err = filepath.EvalSymlinks(path); err == nil {
			found = append(found, path)
		}
	}
	for _, pattern := range []string{"/usr/lib/postgresql/??", "/usr/pgsql-??", "/opt/homebrew/opt/postgresql@??"} {
		paths, _ := filepath.Glob(pattern + "/bin/initdb")
		slices.Reverse(paths)
		found = append(found, paths...)
	}
	return found
}
