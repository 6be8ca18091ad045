package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// lesserRetentions are tried, in turn, on a cluster that refuses a longer one.
var lesserRetentions = []time.Duration{30 * 24 * time.Hour, 7 * 24 * time.Hour, 24 * time.Hour}

// settings are a new topic's configs. One that is missing is left to the cluster.
type settings map[Setting]int64

// refusesSetting reports whether err is how a managed cluster declines a config.
func refusesSetting(err error) bool {
	return isAny(err, kerr.PolicyViolation, kerr.InvalidConfig, kerr.InvalidRequest)
}

// create makes topics and waits until they can be used. One that somebody else
// made meanwhile counts as made.
func (c *Client) create(ctx context.Context, missing []Change) (made []Change, err error) {
	var names []string
	for _, change := range missing {
		if err := c.createAsAllowed(ctx, change.target); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return made, fmt.Errorf("creating topic %q: %w", change.Topic, err)
		}
		made = append(made, change)
		names = append(names, change.Topic)
	}
	return made, c.awaitUsable(ctx, names)
}

// createAsAllowed makes a topic with the best settings that the cluster takes. A refusal
// does not say which setting it is about in any form that a program can read.
func (c *Client) createAsAllowed(ctx context.Context, t target) error {
	choices := t.choices()
	refusal := c.createWith(ctx, t, choices[0])
	if !refusesSetting(refusal) {
		return refusal
	}
	for _, choice := range choices[1:] {
		err := c.createWith(ctx, t, choice)
		if err == nil {
			c.config.Logger.WarnContext(ctx, "the cluster refuses some settings of a new topic, so it has others",
				"topic", t.name, "differences", choice.against(choices[0]), "error", refusal)
		}
		if !refusesSetting(err) {
			return err
		}
	}
	return refusal
}

func (c *Client) createWith(ctx context.Context, t target, choice settings) error {
	configs := map[string]*string{}
	for setting, value := range choice {
		configs[string(setting)] = number(value)
	}
	return await(ctx, adminPatience, func() error {
		created, err := c.admin.CreateTopic(ctx, int32(t.partitions), int16(t.replicas), configs, t.name) //nolint:gosec // validated
		return explained(err, created.ErrMessage)
	})
}

// choices lists the settings to try, the wanted ones first. Each setting is given up only
// after all that keep it have been tried.
func (t target) choices() []settings {
	retentions := []int64{t.retention}
	for _, lesser := range lesserRetentions {
		if lesser.Milliseconds() < t.retention {
			retentions = append(retentions, lesser.Milliseconds())
		}
	}
	choices := vary([]settings{{}}, Retention, retentions...)
	choices = vary(choices, MinInSync, minInSync(t.replicas))
	if t.messageBytes > 0 {
		choices = vary(choices, MessageBytes, t.messageBytes)
	}
	return choices
}

// vary returns each of choices with each of a setting's values, and then without it.
func vary(choices []settings, setting Setting, values ...int64) (varied []settings) {
	for _, choice := range choices {
		for _, value := range values {
			with := maps.Clone(choice)
			with[setting] = value
			varied = append(varied, with)
		}
		varied = append(varied, choice)
	}
	return varied
}

// against describes how s falls short of wanted.
func (s settings) against(wanted settings) (differences []string) {
	for _, setting := range slices.Sorted(maps.Keys(wanted)) {
		if have, set := s[setting]; !set {
			differences = append(differences, fmt.Sprintf("%s is the cluster's default, want %d", setting, wanted[setting]))
		} else if have != wanted[setting] {
			differences = append(differences, fmt.Sprintf("%s is %d, want %d", setting, have, wanted[setting]))
		}
	}
	return differences
}
