//go:build unix

package launch

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

func attributes(cmd *exec.Cmd) *syscall.SysProcAttr {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	return cmd.SysProcAttr
}

// joinGroup puts cmd in the process group of leader, or in a new one if that is 0.
func joinGroup(cmd *exec.Cmd, leader int) {
	attr := attributes(cmd)
	attr.Setpgid, attr.Pgid = true, leader
}

func endGroup(leader int) { _ = syscall.Kill(-leader, syscall.SIGKILL) }

// unprivileged makes cmd run in dir and, if we are root, gives both to the user
// nobody: Postgres and PgBouncer refuse to run as root.
func unprivileged(cmd *exec.Cmd, dir string) error {
	cmd.Dir = dir
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return fmt.Errorf("%s cannot run as root: %w", cmd.Path, err)
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	if uidErr != nil || gidErr != nil {
		return fmt.Errorf("%s cannot run as root, and the user nobody has ids %s:%s", cmd.Path, nobody.Uid, nobody.Gid)
	}
	attributes(cmd).Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)} //nolint:gosec // ids have 32 bits, and -2 is meant to wrap
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == dataDir:
			return fs.SkipDir // the server made it, so it is the server's already
		}
		return root.Lchown(path, uid, gid)
	})
}
