package testenv

import (
	"maps"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Settings tunes a Pool so that its sessions have these parameters.
func Settings(values map[string]string) func(*pgxpool.Config) {
	return func(c *pgxpool.Config) { maps.Copy(c.ConnConfig.RuntimeParams, values) }
}

// Odd has an unusual value for each parameter that changes how values are printed or read.
var Odd = map[string]string{
	"DateStyle":                   "SQL, DMY",
	"IntervalStyle":               "sql_standard",
	"TimeZone":                    "Asia/Kathmandu",
	"bytea_output":                "escape",
	"extra_float_digits":          "-15",
	"standard_conforming_strings": "off",
	"quote_all_identifiers":       "on",
}

// OddSettings tunes a Pool with Odd.
func OddSettings(c *pgxpool.Config) { Settings(Odd)(c) }
