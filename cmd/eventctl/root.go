package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

const (
	exitFine   = 0
	exitFailed = 1
	exitUsage  = 2
)

// errFound ends a command with status 1 and no message: it has printed what it found.
var errFound = errors.New("the check found something")

type usageError struct{ error }

// usagef returns an error that ends a command with status 2.
func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func isUsage(err error) bool {
	_, ok := errors.AsType[usageError](err)
	return ok
}

// app is what all commands share. Its connections are opened on demand, and closed by run.
type app struct {
	out    *output
	getenv func(string) string

	databaseURL, schemaName string
	broker                  brokerFlags

	started bool // the command line was understood
	closers []func()
}

func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		a.statusCommand(),
		a.dlqCommand(),
		a.outboxCommand(),
		a.relayCommand(),
		a.groupCommand(),
		a.reconcileCommand(),
		a.findCommand(),
		a.eraseCommand(),
		a.traceCommand(),
		a.tailCommand(),
		a.publishCommand(),
		a.consoleCommand(),
		a.migrateCommand(),
		a.topicsCommand(),
		a.catalogCommand(),
	}
}

// run is the whole program, and returns its exit status.
func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
	a := &app{out: newOutput(stdout, stderr, getenv), getenv: getenv}
	root := a.root()
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	for _, closer := range a.closers {
		closer()
	}
	err = cmp.Or(err, a.out.err)
	switch {
	case err == nil:
		return exitFine
	case errors.Is(err, errFound):
		return exitFailed
	case isUsage(err) || !a.started:
		a.out.warn("%s (see %s --help)", errorLine(err), cmd.CommandPath())
		return exitUsage
	default:
		a.out.warn("%s", errorLine(err))
		return exitFailed
	}
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "eventctl",
		Short: "See what is stuck in eventkit's outboxes and consumer groups, and mend it",
		Long: `See what is stuck in eventkit's outboxes and consumer groups, and mend it.
Begin with "eventctl status".

Exit status: 0 fine, 1 a check found something or an action failed, 2 bad usage.`,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			a.started = err == nil
			return err
		},
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	// The environment is read later and not given as defaults, which --help would print.
	flags := root.PersistentFlags()
	flags.StringVar(&a.databaseURL, "database-url", "", "Postgres `URL` (DATABASE_URL)")
	flags.StringVar(&a.schemaName, "schema", "", "`name` of the schema with eventkit's tables (EVENTKIT_SCHEMA, default eventkit)")
	flags.BoolVar(&a.out.json, "json", false, "print one JSON object a line")
	a.broker.register(root)
	root.AddCommand(a.commands()...)
	refuseUnknown(root)
	return root
}

// refuseUnknown makes a missing or unknown subcommand bad usage; cobra would print help and succeed.
func refuseUnknown(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		refuseUnknown(sub)
	}
	if cmd.Runnable() {
		return
	}
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var names []string
		for _, sub := range cmd.Commands() {
			if sub.IsAvailableCommand() {
				names = append(names, sub.Name())
			}
		}
		if len(args) > 0 {
			return usagef("unknown command %q, want one of %s", args[0], strings.Join(names, ", "))
		}
		return usagef("a command is missing, want one of %s", strings.Join(names, ", "))
	}
}

// An error may quote any argument, and so a URL that was typed in the wrong place.
var (
	passwordInURL      = regexp.MustCompile(`(://[^:/@\s]*:).*@`)
	passwordInSettings = regexp.MustCompile(`(?i)(password\s*=\s*)('(\\.|[^'])*'|[^\s&]+)`)
	lineBreak          = regexp.MustCompile(`\s*\n\s*`)
)

func errorLine(err error) string {
	text := lineBreak.ReplaceAllString(err.Error(), "; ")
	return passwordInSettings.ReplaceAllString(passwordInURL.ReplaceAllString(text, "${1}***@"), "${1}***")
}
