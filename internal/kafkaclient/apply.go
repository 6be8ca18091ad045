package kafkaclient

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/topics"
)

// Plan returns the differences between the cluster and wanted, with each topic's
// dead-letter topic. More partitions, replicas or room than wanted are no
// difference, and other topics are not looked at.
func (c *Client) Plan(ctx context.Context, wanted []topics.Topic, permits Permits) ([]Change, error) {
	all, err := targets(wanted)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	return c.plan(ctx, all, permits, true)
}

// plan does without the configs that it may not read, unless strict.
func (c *Client) plan(ctx context.Context, all []target, permits Permits, strict bool) ([]Change, error) {
	return persist(ctx, adminPatience, func() ([]Change, error) {
		view, err := metadata(ctx, c.kgo, append(names(all), "__consumer_offsets"))
		if err != nil {
			return nil, err
		}
		existing := map[string]actual{}
		for _, t := range all {
			switch topic := view.topics[t.name]; {
			case topic.err == nil:
				existing[t.name] = actual{partitions: topic.partitions, configs: map[Setting]int64{}}
			case !topic.missing():
				return nil, fmt.Errorf("topic %q: %w", t.name, topic.err)
			}
		}
		if err := c.describe(ctx, existing); err != nil && (strict || !final(err)) {
			return nil, err
		}
		resolved := slices.Clone(all)
		for i, t := range resolved {
			resolved[i].replicas = cmp.Or(t.replicas, int64(c.config.ReplicationFactor), defaultReplicas(view))
		}
		return diff(resolved, existing, len(view.brokers), permits), nil
	})
}

// defaultReplicas is 3, or the number of brokers if that is less. Brokers that are
// down still show as replicas, so an outage does not lower it.
func defaultReplicas(view view) int64 {
	brokers := len(view.brokers)
	for _, topic := range view.topics {
		for _, p := range topic.partitions {
			brokers = max(brokers, len(p.Replicas))
		}
	}
	return int64(min(3, brokers))
}

func names(all []target) []string {
	names := make([]string, len(all))
	for i, t := range all {
		names[i] = t.name
	}
	return names
}

// Ensure creates those of wanted and their dead-letter topics that are missing,
// and returns once all can be used. It changes no topic that exists, and returns
// the differences that remain.
func (c *Client) Ensure(ctx context.Context, wanted []topics.Topic) (remaining []Change, err error) {
	all, err := targets(wanted)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	if _, remaining, err = c.createMissing(ctx, all, Permits{}, false); err != nil {
		return nil, err
	}
	return remaining, c.awaitUsable(ctx, names(all))
}

// createMissing creates dead-letter topics last, since their size limit follows
// the one that the broker gave their source.
func (c *Client) createMissing(ctx context.Context, all []target, permits Permits, strict bool) (created, remaining []Change, err error) {
	if remaining, err = c.plan(ctx, all, permits, strict); err != nil {
		return nil, nil, err
	}
	for _, deadLetters := range []bool{false, true} {
		missing := slices.DeleteFunc(slices.Clone(remaining), func(change Change) bool {
			return change.Setting != Existence || deadLetters != (change.target.source != "")
		})
		if len(missing) == 0 {
			continue
		}
		made, err := c.create(ctx, missing)
		created = append(created, made...)
		if err != nil {
			return created, nil, err
		}
		if remaining, err = c.plan(ctx, all, permits, strict); err != nil {
			return created, nil, err
		}
	}
	return created, remaining, nil
}

// Apply makes the changes of Plan that are not held. It returns those that it
// made, also when it fails halfway, and the held ones, among them those that the
// cluster refuses. It never deletes.
func (c *Client) Apply(ctx context.Context, wanted []topics.Topic, permits Permits) ([]Change, error) {
	all, err := targets(wanted)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	done, remaining, err := c.createMissing(ctx, all, permits, true)
	if err != nil {
		return done, err
	}
	for _, change := range remaining {
		if change.Held == "" {
			if err := c.mend(ctx, change); refusesSetting(err) {
				change.Held = "the cluster refuses it: " + err.Error()
			} else if err != nil {
				return done, fmt.Errorf("%s: %w", change, err)
			}
		}
		done = append(done, change)
	}
	return done, c.awaitUsable(ctx, names(all))
}

// awaitUsable waits until every broker knows the topics and each leader answers.
func (c *Client) awaitUsable(ctx context.Context, names []string) error {
	return await(ctx, adminPatience, func() error {
		first, err := metadata(ctx, c.kgo, names)
		if err != nil {
			return err
		}
		views, err := c.askOthers(ctx, first, names)
		if err != nil {
			return err
		}
		for _, view := range views {
			for name, topic := range view.topics {
				if topic.err != nil {
					return fmt.Errorf("topic %q: %w", name, topic.err)
				}
			}
		}
		_, err = c.listOffsets(ctx, merged(views), newest)
		return err
	})
}
