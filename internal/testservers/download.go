package testservers

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	embedded "github.com/fergusstrange/embedded-postgres"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// DownloadPostgres extracts embedded-postgres's build into dir, from an archive
// that is downloaded once.
func DownloadPostgres(dir string) (string, error) {
	cache, err := launch.CacheDir()
	if err != nil {
		return "", err
	}
	port, err := launch.FreePort()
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
