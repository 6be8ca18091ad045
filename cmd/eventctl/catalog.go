package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/internal/admin/builtin"
)

func (a *app) catalogCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "catalog", Short: "Print and check the contracts of the built-in catalogs"}
	cmd.AddCommand(
		a.printContractCommand("markdown", "Print the catalog page", contract.Contract.Markdown,
			func(page []byte) { a.out.object(map[string]string{"markdown": string(page)}) }),
		a.printContractCommand("asyncapi", "Print the AsyncAPI 3.1 document", contract.Contract.AsyncAPI,
			func(document []byte) { a.out.object(json.RawMessage(document)) }),
		a.verifyContractCommand("check", "Fail on a breaking change, a badly named topic, an unlisted event or a stale file", contract.Contract.Check),
		a.verifyContractCommand("update", "Regenerate the committed pages and contracts, unless a change is breaking", contract.Contract.Update),
	)
	return cmd
}

func (a *app) printContractCommand(use, short string, render func(contract.Contract) ([]byte, error), asJSON func([]byte)) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	name := cmd.Flags().String("catalog", "kazmaps", "`name` of the catalog: kazmaps or ltans")
	cmd.RunE = func(*cobra.Command, []string) error {
		c, err := builtin.Contract(*name, ".")
		if err != nil {
			return usagef("--catalog: %w", err)
		}
		text, err := render(c)
		if err != nil {
			return err
		}
		if a.out.json {
			asJSON(text)
		} else {
			a.out.raw(string(text))
		}
		return nil
	}
	return cmd
}

func (a *app) verifyContractCommand(use, short string, verify func(contract.Contract) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	only := cmd.Flags().String("catalog", "", "`name` of the catalog: kazmaps or ltans (default both)")
	root := cmd.Flags().String("dir", ".", "`path` of eventkit's source, from which this program was built")
	cmd.RunE = func(*cobra.Command, []string) error {
		names := builtin.Names()
		if *only != "" {
			names = []string{*only}
		}
		var result error
		for _, name := range names {
			c, err := builtin.Contract(name, *root)
			if err != nil {
				return usagef("--catalog: %w", err)
			}
			if _, err := os.Stat(c.Source); err != nil {
				return fmt.Errorf("run this at the top of eventkit's source, or name that with --dir: %w", err)
			}
			if err := verify(c); !a.reportContract(name, err) {
				result = errFound
			}
		}
		return result
	}
	return cmd
}

// reportContract prints one catalog's problems, and reports whether it has none.
func (a *app) reportContract(name string, err error) bool {
	problems := []string{}
	if err == nil {
		a.out.line("%s: up to date", name)
	} else {
		problems = strings.Split(err.Error(), "\n")
	}
	for _, problem := range problems {
		a.out.line("%s: %s", name, problem)
	}
	a.out.object(struct {
		Catalog  string   `json:"catalog"`
		Problems []string `json:"problems"`
	}{name, problems})
	return err == nil
}
