package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// mending is one run of replay or discard.
type mending struct {
	*app
	verb admin.Verb
	past string

	flags   actionFlags
	filter  letterFilter
	all     bool
	chosen  string
	wait    bool
	timeout time.Duration

	data     string
	revision int64
	catalog  catalogFlag

	done, refused int
	failed        bool
	awaited       []admin.Result
}

func (a *app) replayCommand() *cobra.Command {
	m := &mending{app: a, verb: admin.Replay, past: "replayed"}
	cmd := m.command("Run dead letters again, under the same ids, in one group; their successors follow in order")
	cmd.Flags().BoolVar(&m.wait, "wait", false, "report each outcome; exit 1 unless all are handled")
	cmd.Flags().DurationVar(&m.timeout, "timeout", 5*time.Minute, "how long --wait waits")
	cmd.Flags().StringVar(&m.data, "data", "", "first replace one dead letter's payload, in this group, with this `JSON` or @FILE")
	cmd.Flags().Int64Var(&m.revision, "revision", 0, "with --data, the `number` from dlq show of somebody else's correction that this replaces")
	m.catalog.register(cmd)
	return cmd
}

func (a *app) discardCommand() *cobra.Command {
	m := &mending{app: a, verb: admin.Discard, past: "discarded"}
	return m.command("Give up on parked events for good, and let their successors run")
}

func (m *mending) command(short string) *cobra.Command {
	cmd := &cobra.Command{Use: string(m.verb) + " ID...|--all|--chosen C --group G --reason R", Short: short, RunE: m.run}
	m.flags.registerGroup(cmd)
	m.flags.register(cmd)
	m.flags.registerDryRun(cmd)
	cmd.Flags().BoolVar(&m.all, "all", false, "take all that the filters select, instead of ids")
	cmd.Flags().StringVar(&m.chosen, "chosen", "", "take exactly what a dry run listed, by the `code` that it printed")
	m.filter.register(cmd)
	return cmd
}

func (m *mending) checkUsage(cmd *cobra.Command, ids []string) error {
	switch given := []bool{len(ids) > 0, m.all, m.chosen != ""}; {
	case len(slices.DeleteFunc(given, func(is bool) bool { return !is })) != 1:
		return usagef("give either event ids or --all, or a dry run's --chosen")
	case !m.all && (m.flags.dryRun || slices.ContainsFunc(letterFilterFlags, cmd.Flags().Changed)):
		return usagef("--dry-run and the filters go with --all")
	case cmd.Flags().Changed("data") && len(ids) != 1:
		return usagef("--data goes with one event id")
	case cmd.Flags().Changed("revision") && !cmd.Flags().Changed("data"):
		return usagef("--revision goes with --data")
	case m.verb == admin.Replay && !inboxdb.State(m.filter.state).Replayable():
		return usagef("--state is %q, but only dead, retrying and snoozed events can be replayed", m.filter.state)
	}
	return nil
}

func (m *mending) run(cmd *cobra.Command, ids []string) error {
	if err := m.checkUsage(cmd, ids); err != nil {
		return err
	}
	chosen, err := admin.ParseChosen(m.chosen)
	if m.chosen != "" && err != nil {
		return usagef("--chosen: %w", err)
	}
	action, err := m.action(m.flags)
	if err != nil {
		return err
	}
	store, filter, err := m.openFiltered(cmd, action.Group, &m.filter)
	if err == nil && m.all {
		chosen, err = m.chooseAll(cmd.Context(), store, filter)
	}
	if err != nil {
		return err
	}
	switch {
	case m.flags.dryRun:
		return m.preview(cmd, store, admin.Filter{Group: filter.Group, State: filter.State, Chosen: &chosen})
	case cmd.Flags().Changed("data"):
		err = m.correct(cmd, store, action, ids[0])
	case len(ids) == 0:
		if err = store.ApplyChosen(cmd.Context(), m.verb, action, chosen, m.report); err == nil || m.done > 0 {
			m.out.line("%s %s.", display.Count(m.done, "event"), m.past)
		}
		if left := chosen.Len() - int64(m.done+m.refused); err == nil && left > 0 {
			m.out.line("Left alone: %s, finished or acted on since being chosen.", display.Count(left, "event"))
		}
	default:
		var results []admin.Result
		results, err = store.Apply(cmd.Context(), m.verb, action, ids)
		for _, r := range results {
			m.report(r)
		}
	}
	if err == nil {
		err = m.await(cmd.Context(), store)
	}
	if err == nil && m.failed {
		return errFound
	}
	return err
}

func (m *mending) correct(cmd *cobra.Command, store *admin.Store, action admin.Action, id string) error {
	data, err := readData(m.data)
	if err != nil {
		return err
	}
	known, err := m.catalog.load()
	if err != nil {
		return err
	}
	correction := admin.Correction{ID: id, Data: data, Catalog: known}
	if cmd.Flags().Changed("revision") {
		correction.Revision = &m.revision
	}
	result, err := store.Correct(cmd.Context(), action, correction)
	if errors.Is(err, admin.ErrConflict) {
		return fmt.Errorf("%w; give that as --revision to replace it", err)
	}
	if err == nil {
		m.past = "corrected"
		m.report(result)
	}
	return err
}

func (m *mending) chooseAll(ctx context.Context, store *admin.Store, f admin.Filter) (admin.Chosen, error) {
	chosen, leftOut, err := store.ChooseFor(ctx, m.verb, f)
	if leftOut > 0 {
		m.out.warn("left out %s that came late, or whose handler's writes may be committed: replay such an event by its id, or with --cause",
			display.Count(leftOut, "event"))
	}
	return chosen, err
}

// preview lists the chosen events and their causes, and says how to act on exactly those.
func (m *mending) preview(cmd *cobra.Command, store *admin.Store, f admin.Filter) error {
	const (
		mostCauses  = 10
		longestCode = 100_000 // what one argument can hold
	)
	total, err := m.listLetters(cmd, store, f, 0)
	if err != nil {
		return err
	}
	causes, err := store.Causes(cmd.Context(), f, mostCauses)
	if err != nil {
		return err
	}
	if total > 0 {
		m.heading("The commonest causes")
		m.printCauses(causes)
		m.out.line("")
	}
	m.out.line("Would %s %s.", m.verb, display.Count(total, "event"))
	if code := f.Chosen.String(); total > 0 && len(code) <= longestCode {
		m.out.line("For exactly these, give this in place of --all and the filters: --chosen %s", code)
	}
	return nil
}

type resultJSON struct {
	Group        string `json:"group"`
	ID           string `json:"event_id"`
	Type         string `json:"event_type"`
	Result       string `json:"result"`
	AuditID      int64  `json:"audit_id,omitempty"`
	Kept         bool   `json:"kept,omitempty"`
	MayHaveRun   bool   `json:"may_have_run,omitempty"`
	StillRunning bool   `json:"still_running,omitempty"`
	Error        string `json:"error,omitempty"`
}

func (m *mending) report(r admin.Result) {
	j := resultJSON{Group: m.flags.Group, ID: r.ID, Type: r.Type, Result: m.past, AuditID: r.AuditID, Kept: r.Kept, MayHaveRun: r.MayHaveRun, StillRunning: r.StillRunning}
	switch {
	case r.Refused != nil:
		j.Result = "refused"
		j.Error = r.Refused.Error()
		m.out.warn("%s", j.Error)
		m.refused++
		// Somebody else's replay is as good to wait for.
		m.failed = m.failed || !m.all && m.chosen == "" && (!m.wait || r.AuditID == 0)
	default:
		m.done++
		m.out.line("%s %s%s", r.ID, m.past, remarks(r))
	}
	m.out.object(j)
	if m.wait && r.AuditID != 0 {
		m.awaited = append(m.awaited, r)
	}
}

// remarks are the clauses that follow "ID discarded".
func remarks(r admin.Result) (text string) {
	if r.MayHaveRun {
		text += "; its job had begun, and may have had its effect"
	}
	if r.StillRunning {
		text += "; its handler has not returned, and holds its aggregate until it does"
	}
	if r.Kept {
		text += "; Kafka may have no copy, so its record is kept in the table discarded_records"
	}
	return text
}

const awaitInterval = 200 * time.Millisecond

// await reports the outcome of each replay as it comes.
func (m *mending) await(ctx context.Context, store *admin.Store) error {
	patience, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	for len(m.awaited) > 0 {
		var open []admin.Result
		for page := range slices.Chunk(m.awaited, listPage) {
			audits := make([]int64, len(page))
			for i, r := range page {
				audits[i] = r.AuditID
			}
			outcomes, err := store.Outcomes(ctx, audits)
			if err != nil {
				return err
			}
			for i, r := range page {
				if outcomes[i] == inboxdb.Pending && patience.Err() == nil {
					open = append(open, r)
				} else {
					m.reportOutcome(ctx, store, r, outcomes[i])
				}
			}
		}
		if m.awaited = open; len(open) > 0 {
			retry.Sleep(patience, awaitInterval)
		}
	}
	return nil
}

func (m *mending) reportOutcome(ctx context.Context, store *admin.Store, r admin.Result, outcome string) {
	j := resultJSON{Group: m.flags.Group, ID: r.ID, Type: r.Type, Result: outcome, AuditID: r.AuditID}
	switch outcome {
	case string(inboxdb.Dead):
		if d, err := store.Show(ctx, m.flags.Group, r.ID); err == nil {
			j.Error = d.Error
		}
		m.out.line("%s died again: %s", r.ID, display.Brief(j.Error))
	case inboxdb.Pending:
		m.out.line("%s has no outcome after %s: it is still being tried, its handler is paused, or no replica is running", r.ID, m.timeout)
	default:
		m.out.line("%s %s", r.ID, outcome)
	}
	m.out.object(j)
	m.failed = m.failed || outcome == string(inboxdb.Dead) || outcome == string(admit.Discarded) || outcome == inboxdb.Pending
}
