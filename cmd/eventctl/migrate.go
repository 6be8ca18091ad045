package main

import (
	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/schema"
)

func (a *app) migrateCommand() *cobra.Command {
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create or update eventkit's tables",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			name, err := a.schema()
			if err != nil {
				return err
			}
			result := struct {
				Schema string `json:"schema"`
				SQL    string `json:"sql,omitempty"`
			}{Schema: name.String()}
			if printOnly {
				if result.SQL = schema.Script(name); !a.out.json {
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
	return cmd
}
