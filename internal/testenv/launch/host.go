package launch

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
)

const loopback = "127.0.0.1"

// ErrNotInstalled is wrapped by the error for a program that this machine lacks.
var ErrNotInstalled = errors.New("not installed")

// Find returns the path of a program. It also looks in /usr/sbin, which an
// ordinary user's PATH lacks on Debian.
func Find(program string) (string, error) {
	for _, name := range []string{program, filepath.Join("/usr/sbin", program)} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w", program, ErrNotInstalled)
}

var givenPorts sync.Map

// FreePort returns a loopback port that nothing listens on. It lies below the
// range for outgoing connections, so none takes it while its server restarts.
func FreePort() (int, error) {
	for range 200 {
		port := 10000 + rand.N(22000) //nolint:gosec // only has to differ between programs
		if _, given := givenPorts.LoadOrStore(port, true); given {
			continue
		}
		if listener, err := net.Listen("tcp", address(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.New("found no free port on " + loopback)
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

// CacheDir returns the directory that keeps downloads between runs.
func CacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(dir, "eventkit")
	return dir, os.MkdirAll(dir, 0o750)
}
