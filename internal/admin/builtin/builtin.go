// Package builtin says where the two built-in catalogs keep their committed files.
package builtin

import (
	"fmt"
	"path/filepath"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/event/ltans"
)

// Names lists the built-in catalogs.
func Names() []string { return []string{"kazmaps", "ltans"} }

// Contract returns the contract of a built-in catalog, in the checkout at root.
func Contract(name, root string) (contract.Contract, error) {
	c := contract.Contract{
		Dir:           filepath.Join(root, "contracts", name),
		Page:          filepath.Join(root, "docs", "catalog-"+name+".md"),
		UpdateCommand: "make catalog",
	}
	switch name {
	case "kazmaps":
		c.Title = "KazMaps"
		c.Catalog = event.KazMaps
		c.Source = filepath.Join(root, "event")
		c.Related = []*event.Catalog{ltans.Catalog}
	case "ltans":
		c.Title = "Archive (LTANS)"
		c.Catalog = ltans.Catalog
		c.Source = filepath.Join(root, "event", "ltans")
	default:
		return c, fmt.Errorf("unknown catalog %q, want kazmaps or ltans", name)
	}
	return c, nil
}
