package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
)

// watchdog is a shell whose script goes on past "read" when this program ends.
type watchdog struct {
	cmd     *exec.Cmd
	pipe    io.Closer // held so that the garbage collector does not close it
	dismiss func()    // kills the shell and its process group
}

func watch(script string, args ...string) (*watchdog, error) {
	cmd := command("/bin/sh", append([]string{"-c", script, "eventkit-watchdog"}, args...)...)
	joinGroup(cmd, 0)
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("local servers need a Unix shell: %w", err)
	}
	return &watchdog{cmd: cmd, pipe: pipe, dismiss: sync.OnceFunc(func() {
		endGroup(cmd.Process.Pid)
		_ = cmd.Wait()
	})}, nil
}

// TempDir makes a directory that is removed by remove, or else shortly after
// this program ends.
func TempDir(name string) (dir string, remove func(), err error) {
	dir, err = os.MkdirTemp("", "eventkit-"+name+"-")
	if err != nil {
		return "", nil, err
	}
	// The pause lets the processes that write there end first.
	guard, err := watch(`trap '' HUP INT TERM; read _; sleep 2; rm -rf -- "$1"`, dir)
	if err != nil {
		_ = os.Remove(dir)
		return "", nil, err
	}
	return dir, func() {
		_ = os.RemoveAll(dir)
		guard.dismiss()
	}, nil
}
