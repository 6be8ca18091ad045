// Package orm tests the recipes of docs/orm.md with real GORM, sqlx and goose.
package orm
