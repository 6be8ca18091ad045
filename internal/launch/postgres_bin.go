package launch

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	embedded "github.com/fergusstrange/embedded-postgres"
)

// postgresBin finds an installed server that can run in dir, or unpacks one there.
func postgresBin(ctx context.Context, dir string) (string, error) {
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
	return unpackPostgres(dir)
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

// unpackPostgres extracts embedded-postgres's build into dir, from an archive
// that is downloaded once.
func unpackPostgres(dir string) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	port, err := FreePort()
	if err != nil {
		return "", err
	}
	// The library can only fetch and start in one call, and the server it would
	// start could neither run as root nor be guarded. An unknown encoding ends
	// the call at initdb, when the programs are in place.
	home := filepath.Join(dir, "embedded")
	err = embedded.NewDatabase(embedded.DefaultConfig().
		CachePath(cache).RuntimePath(home).Encoding("fetch-only").Logger(io.Discard).
		Port(uint32(port)), //nolint:gosec // a port fits
	).Start()
	http.DefaultClient.CloseIdleConnections() // the download's would look like a test's leak
	bin := filepath.Join(home, "bin")
	if _, missing := os.Stat(filepath.Join(bin, "postgres")); missing != nil {
		return "", fmt.Errorf("no server is installed, and downloading one failed: %w", err)
	}
	return bin, nil
}
