//go:build !unix

package launch

import "os/exec"

// Local servers need Unix, and watch says so. These let the packages that can
// also use containers or given servers compile elsewhere.

func joinGroup(*exec.Cmd, int) {}

func endGroup(int) {}

func unprivileged(*exec.Cmd, string) error { return nil }
