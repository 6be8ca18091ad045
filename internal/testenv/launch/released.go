package launch

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Released is the commit whose replicas and stored data every later one must work with.
const Released = "f9c74fc"

// BuildReleased compiles a program against the released commit of the repository at root.
// main is the import path of one of that commit's programs, or else a directory with a main
// package's source. That may import the commit's internal packages, and what its go.mod has.
func BuildReleased(ctx context.Context, root, main, program string) error {
	dir, remove, err := TempDir("released")
	if err != nil {
		return err
	}
	defer remove()
	archive := filepath.Join(dir, "released.tar")
	if err := Run(ctx, command("git", "-C", root, "archive", "--output", archive, Released)); err != nil {
		return fmt.Errorf("commit %s is %w: %w", Released, ErrNotInstalled, err)
	}
	if err := Run(ctx, command("tar", "-xf", archive, "-C", dir)); err != nil {
		return err
	}
	if !strings.HasPrefix(main, "github.com/kazmaps/eventkit/") {
		if err := os.CopyFS(filepath.Join(dir, "cmd", "given"), os.DirFS(main)); err != nil {
			return err
		}
		main = "./cmd/given"
	}
	// Without its paths, the build is cached from one temporary directory to the next.
	return Run(ctx, command("go", "-C", dir, "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", program, main))
}
