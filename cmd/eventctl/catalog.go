package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/internal/admin/builtin"
	"github.com/kazmaps/eventkit/internal/admin/catalog"
)

const catalogUsage = "kazmaps, ltans, or a team's asyncapi.json: a `name or file`"

// loadCatalog returns the catalog that a --catalog flag names.
func loadCatalog(nameOrFile string) (catalog.Catalog, error) {
	c, err := catalog.Load(nameOrFile)
	if err != nil {
		return c, usagef("--catalog: %w", err)
	}
	return c, nil
}

// catalogFlag is --catalog for a command that reads or writes events, of any number of catalogs.
type catalogFlag []string

func (f *catalogFlag) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(f), "catalog", nil, "a team's asyncapi.json, a `file` whose events are known beside the built-in ones; repeatable")
}

// load returns the events of the named catalogs, and after them the built-in ones.
func (f *catalogFlag) load() (all catalog.Catalog, err error) {
	for _, name := range slices.Concat(*f, builtin.Names()) {
		c, err := loadCatalog(name)
		if err != nil {
			return all, err
		}
		all = all.With(c)
	}
	return all, nil
}

func (a *app) catalogCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "catalog", Short: "Print a catalog, and check the contracts of the built-in ones"}
	cmd.AddCommand(
		a.printCatalogCommand("markdown", "Print the catalog page", catalog.Catalog.Markdown,
			func(page []byte) { a.out.object(map[string]string{"markdown": string(page)}) }),
		a.printCatalogCommand("asyncapi", "Print the AsyncAPI 3.1 document", catalog.Catalog.AsyncAPI,
			func(document []byte) { a.out.object(json.RawMessage(document)) }),
		a.verifyContractCommand("check", "Fail on a breaking change, a badly named topic, an unlisted event or a stale file", contract.Contract.Check),
		a.verifyContractCommand("update", "Regenerate the committed pages and contracts, unless a change is breaking", contract.Contract.Update),
	)
	return cmd
}

func (a *app) printCatalogCommand(use, short string, render func(catalog.Catalog) []byte, asJSON func([]byte)) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	name := cmd.Flags().String("catalog", "kazmaps", catalogUsage)
	cmd.RunE = func(*cobra.Command, []string) error {
		c, err := loadCatalog(*name)
		if err != nil {
			return err
		}
		text := render(c)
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
				return usagef("--catalog: %w; a team's own is checked against its Go types, by a test that calls Check or Update of package event/contract", err)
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
