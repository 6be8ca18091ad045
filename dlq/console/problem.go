package console

import (
	"context"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// problem is an admin.Problem with the page that deals with it, if there is one.
type problem struct {
	admin.Problem
	DB, Link, Label string
	// Cause is its commonest error, since the tables that have it are below the first screen.
	Cause string
}

func newProblem(db string, of admin.Problem) problem {
	p := problem{Problem: of, DB: db, Label: "See them"}
	at := query{}.set("db", db, "group", of.Group, "service", of.Service)
	if db == of.Group || db == of.Service {
		p.DB = "" // the text has that name
	}
	switch {
	case of.InKafka: // only eventctl lists them
	case of.Code == "dead-letters":
		p.Link = at.With("view", "letters")
		p.Advice = ""
	case of.Code == "parked-long":
		p.Link = at.With("view", "letters", "state", "all")
		p.Advice = ""
	case of.Code == "rejected":
		p.Link = at.With("view", "outbox", "state", "rejected")
		p.Advice = ""
	case of.Code == "schedule-overdue":
		p.Link = at.With("view", "outbox", "state", scheduled)
	case of.Service != "":
		p.Link = at.With("view", "outbox")
		p.Label = "See the outbox"
	case of.Code != "no-broker":
		p.Link = at.With("view", "group")
		p.Label = "See the group"
	}
	return p
}

// describeProblems takes the commonest errors from known, as far as that has them.
func describeProblems(ctx context.Context, d *database, found []admin.Problem, known failures) (problems []problem, err error) {
	for _, of := range found {
		p := newProblem(d.Name, of)
		switch {
		case of.Code == "dead-letters" && !of.InKafka:
			p.Cause, err = commonestCause(ctx, d, admin.Filter{Group: of.Group}, known.Dead)
		case of.Code == "parked-long":
			p.Cause, err = commonestCause(ctx, d, admin.Filter{Group: of.Group, State: inboxdb.Retrying}, known.Failing)
		case of.Code == "rejected", of.Code == "outbox-slow":
			p.Cause, err = commonestRefusal(ctx, d, of.Service)
		}
		if err != nil {
			return nil, err
		}
		problems = append(problems, p)
	}
	return problems, nil
}

func commonestCause(ctx context.Context, d *database, f admin.Filter, known listing[admin.Cause]) (_ string, err error) {
	causes := slices.DeleteFunc(slices.Clone(known.Rows), func(c admin.Cause) bool { return c.Group != f.Group })
	if len(causes) == 0 && known.Next != "" {
		causes, err = d.store.Causes(ctx, f, 1)
	}
	if len(causes) == 0 {
		return "", err
	}
	return failedWith(causes[0].Events, causes[0].Example), nil
}

// commonestRefusal goes by the oldest of a service's failed rows.
func commonestRefusal(ctx context.Context, d *database, service string) (string, error) {
	const most = 1000
	rows, err := d.store.Outbox().List(ctx, outboxdb.Filter{Service: service, Failed: true, Limit: most})
	if len(rows) == 0 {
		return "", err
	}
	counts, commonest := map[string]int64{}, rows[0].Error
	for _, r := range rows {
		counts[r.Error]++
		if counts[r.Error] > counts[commonest] {
			commonest = r.Error
		}
	}
	return failedWith(counts[commonest], commonest), nil
}

func failedWith(events int64, example string) string {
	if events == 1 {
		return "1 event failed with: " + brief(example)
	}
	return fmt.Sprintf("%s failed like this: %s", display.Count(events, "event"), brief(example))
}
