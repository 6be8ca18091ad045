package inboxdb

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// This file has the steps of a reset. Each refuses while the group has a live replica.

// Unfinished is a stored event, and where its record came from.
type Unfinished struct {
	ID, Topic string
	Partition int32
	Offset    int64
	// Healthy means that it has not failed or snoozed, and that no operator has acted on it.
	Healthy bool
}

const (
	healthySQL    = `state IN ('waiting', 'running') AND cardinality(errors) = 0 AND replay_id IS NULL`
	unfinishedSQL = `SELECT event_id, topic, kafka_partition, kafka_offset, ` + healthySQL + ` FROM {{schema}}.stored_events WHERE group_name = $1`
	liveHostsSQL  = `SELECT DISTINCT host FROM {{schema}}.replicas r WHERE group_name = $1 AND ` + liveSQL + ` ORDER BY 1`

	dropSQL         = `DELETE FROM {{schema}}.events WHERE ` + theEvents
	forgetQueuesSQL = `UPDATE {{schema}}.queues SET admitted = '{}' WHERE queue_id IN (
		SELECT queue_id FROM {{schema}}.queues WHERE queue_id >= $2::bigint AND group_name = $1 AND admitted <> '{}'
		ORDER BY queue_id LIMIT $3::integer FOR NO KEY UPDATE) RETURNING queue_id`

	// A claim from before the time is of an event that was first read before it, of which this record is a repeat.
	resetClaims    = theEvents + ` AND finished_at >= $3::timestamptz`
	isDiscard      = `outcome IN ('discarded', 'rediscard')`
	countClaimsSQL = `SELECT count(*) FILTER (WHERE NOT ` + isDiscard + `), count(*) FILTER (WHERE ` + isDiscard + `) FROM {{schema}}.inbox WHERE ` + resetClaims
	forgetSQL      = `WITH kept AS (UPDATE {{schema}}.inbox SET outcome = 'rediscard' WHERE ` + resetClaims + ` AND outcome = 'discarded')
		DELETE FROM {{schema}}.inbox WHERE ` + resetClaims + ` AND NOT ` + isDiscard
)

// Unfinished lists all of a group's stored events.
func (v *Viewer) Unfinished(ctx context.Context, group string) ([]Unfinished, error) {
	return read(ctx, v, pgx.RowToStructByPos[Unfinished], unfinishedSQL, group)
}

// CheckStopped returns an error if the group has a live replica.
func (o *Operator) CheckStopped(ctx context.Context, group string) error {
	return o.whileStopped(ctx, group, func(operation) error { return nil })
}

func (o *Operator) whileStopped(ctx context.Context, group string, act func(operation) error) error {
	return o.transact(ctx, func(op operation) error {
		if err := op.checkStopped(ctx, group); err != nil {
			return err
		}
		return act(op)
	})
}

func (op operation) checkStopped(ctx context.Context, group string) error {
	hosts, err := readIn(ctx, op, pgx.RowTo[string], liveHostsSQL, group)
	if len(hosts) > 0 {
		return fmt.Errorf("group %s has a live replica on %s: stop it first, and allow %s after a kill", group, strings.Join(hosts, ", "), LeaseTime)
	}
	return err
}

// BeginReset writes the audit entry, which is pending until Conclude. It tries to forget claims
// too, so that a role which may not is refused before anything is changed.
func (o *Operator) BeginReset(ctx context.Context, a Action, target string) (auditID int64, err error) {
	err = o.whileStopped(ctx, a.Group, func(op operation) error {
		if auditID, err = only(op.record(ctx, a, "reset", pending, subject{Type: "to " + target})); err != nil {
			return err
		}
		return op.exec(ctx, forgetSQL, a.Group, []string{}, time.Time{})
	})
	return auditID, err
}

// Drop deletes stored events whose records will be read again. It leaves no claim.
func (o *Operator) Drop(ctx context.Context, a Action, s Selection) ([]Change, error) {
	return o.change(ctx, s, func(op operation, targets []Target) ([]Change, error) {
		if err := op.checkStopped(ctx, a.Group); err != nil {
			return nil, err
		}
		if err := op.exec(ctx, dropSQL, a.Group, idsOf(targets)); err != nil {
			return nil, err
		}
		return allDone(targets), op.exec(ctx, tidySQL, a.Group, idsOf(targets))
	})
}

// ForgetOrder forgets how far each aggregate has got, or all that is read again would be late.
// It takes a transaction for each page of queues.
func (o *Operator) ForgetOrder(ctx context.Context, group string) error {
	for from := int64(math.MinInt64); ; {
		var changed []int64
		err := o.whileStopped(ctx, group, func(op operation) (err error) {
			changed, err = readIn(ctx, op, pgx.RowTo[int64], forgetQueuesSQL, group, from, page)
			return err
		})
		if err != nil || len(changed) == 0 {
			return err
		}
		from = slices.Max(changed)
	}
}

// ClaimCount is how many claims a reset forgets, and how many it keeps as discards.
type ClaimCount struct{ Forgotten, Discarded int64 }

// CountClaims counts what ForgetClaims would change.
func (v *Viewer) CountClaims(ctx context.Context, group string, ids []string, since time.Time) (ClaimCount, error) {
	return only(read(ctx, v, pgx.RowToStructByPos[ClaimCount], countClaimsSQL, group, ids, since))
}

// ForgetClaims deletes the events' claims that were made since a time. A discard stays, but lets
// its successors go on only once its record has been read again.
func (o *Operator) ForgetClaims(ctx context.Context, group string, ids []string, since time.Time) error {
	return o.whileStopped(ctx, group, func(op operation) error { return op.exec(ctx, forgetSQL, group, ids, since) })
}
