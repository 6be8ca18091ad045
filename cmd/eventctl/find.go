package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
)

func (a *app) findCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "find ID",
		Short: "Say where an event is in this database, by its id, correlation id, aggregate id or schedule's key",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return usagef("the id is empty")
			}
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			found, err := store.Find(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if found.Empty() {
				return fmt.Errorf("this database has no trace of %s: it may be in Kafka or in another service's database, where eventctl trace looks", args[0])
			}
			a.encodeFound(found)
			a.printFound(found)
			return nil
		},
	}
}

func (a *app) encodeFound(f admin.Found) {
	type kind struct {
		Kind string `json:"kind"`
	}
	for _, e := range f.Scheduled {
		a.out.object(struct {
			kind
			scheduledJSON
		}{kind{"scheduled"}, newScheduledJSON(e)})
	}
	for _, r := range f.Outbox {
		a.out.object(struct {
			kind
			rowJSON
		}{kind{"outbox"}, newRowJSON(r)})
	}
	for _, l := range f.Parked {
		a.out.object(struct {
			kind
			admin.Letter
		}{kind{"parked"}, l})
	}
	for _, c := range f.Claims {
		a.out.object(struct {
			kind
			admin.Claim
		}{kind{"claim"}, c})
	}
	for _, e := range f.Audit {
		a.out.object(struct {
			kind
			admin.AuditEntry
		}{kind{"audit"}, e})
	}
}

func (a *app) printFound(f admin.Found) {
	heading := func(text string) { a.out.line("%s", text) }
	part := func(rows int, title string) bool {
		if rows > 0 {
			heading(title)
			heading = a.heading
		}
		return rows > 0
	}
	if part(len(f.Scheduled), "Scheduled") {
		a.scheduledTable(f.Scheduled)
	}
	if part(len(f.Outbox), "In the outbox") {
		a.rowTable(f.Outbox)
	}
	if part(len(f.Parked), "Parked") {
		a.printLetters(f.Parked, true, true)
	}
	if part(len(f.Claims), "Finished") {
		rows := make([][]string, len(f.Claims))
		for i, c := range f.Claims {
			rows[i] = []string{c.ID, c.Group, c.Outcome, display.Time(c.FinishedAt)}
		}
		a.out.table([]column{{title: "EVENT"}, {title: "GROUP", cut: true}, {title: "STATE"}, {title: "WHEN"}}, rows)
	}
	if part(len(f.Audit), "Audit") {
		a.printAudit(f.Audit, false)
	}
}
