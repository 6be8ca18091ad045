package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/schema"
)

// scriptFormats frame the script for a migration tool. Unless it is told that the script is
// one statement, goose cuts it at each semicolon.
var scriptFormats = map[string]string{
	"sql":   "%s",
	"goose": "-- +goose Up\n-- +goose StatementBegin\n%s-- +goose StatementEnd\n",
}

func (a *app) migrateCommand() *cobra.Command {
	var (
		printOnly bool
		format    string
	)
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create or update eventkit's tables",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			frame, known := scriptFormats[format]
			switch {
			case !known:
				return usagef("--format is %q, want sql or goose", format)
			case cmd.Flags().Changed("format") && !printOnly:
				return usagef("--format needs --print")
			}
			name, err := a.schema()
			if err != nil {
				return err
			}
			result := struct {
				Schema string `json:"schema"`
				SQL    string `json:"sql,omitempty"`
			}{Schema: name.String()}
			if printOnly {
				if result.SQL = fmt.Sprintf(frame, schema.Script(name)); !a.out.json {
					a.out.raw(result.SQL)
				}
				a.out.object(result)
				return nil
			}
			pool, err := a.postgres(cmd.Context())
			if err != nil {
				return err
			}
			if err := schema.Migrate(cmd.Context(), pool, name); err != nil {
				return err
			}
			a.out.line("Schema %s is up to date.", name)
			a.out.object(result)
			return nil
		},
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the SQL for your own migration tool, and connect to nothing")
	cmd.Flags().StringVar(&format, "format", "sql", "with --print: sql, or goose for a file of its migrations")
	return cmd
}
