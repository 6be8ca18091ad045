// Eventctl shows what is stuck in eventkit's outboxes and consumer groups, and mends it.
//
//	eventctl status
//	eventctl dlq list
//	eventctl dlq replay --all --group notification --reason "fixed the template" --wait
//
// It exits 0 when all is well, 1 when a check found something or an action failed,
// and 2 on bad usage. docs/operations.md is its runbook.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	status := run(ctx, os.Args[1:], os.Getenv, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}
