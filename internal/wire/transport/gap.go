package transport

import "context"

// Gap is a place where a group could not go on from its offset. Records between the two
// offsets were skipped if To is above From, and are read again or replaced if it is below.
type Gap struct {
	Topic     string
	Partition int32
	// From is the offset that the group would have read next, and To the one that it reads instead.
	From, To int64
	Cause    GapCause
	// TopicID is that of the topic which From belongs to.
	TopicID string
}

// GapCause says what happened to a partition's log.
type GapCause string

const (
	// Expired means that retention, or an operator, removed records before the group read them.
	Expired GapCause = "expired"
	// Truncated means that the log lost its end, as after an unclean election.
	Truncated GapCause = "truncated"
	// Recreated means that the topic was deleted. From is an offset of the old topic, and To is 0.
	Recreated GapCause = "recreated"
)

type (
	topicIDKey struct{}
	rewoundKey struct{}
)

// WithTopicID is for a subscriber that knows which incarnation of a topic its messages come from.
func WithTopicID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, topicIDKey{}, id)
}

// TopicID returns, from a delivered message's context, the id of its topic, which changes
// when the topic is deleted and created again. It is empty if the broker has no such ids.
func TopicID(ctx context.Context) string {
	id, _ := ctx.Value(topicIDKey{}).(string)
	return id
}

// WithRewound is for the messages that a subscriber delivers after a Truncated gap.
func WithRewound(ctx context.Context, to int64) context.Context {
	return context.WithValue(ctx, rewoundKey{}, to)
}

// Rewound returns, from a delivered message's context, the offset to which its partition
// was last cut back while this subscriber has had it.
func Rewound(ctx context.Context) (to int64, ok bool) {
	to, ok = ctx.Value(rewoundKey{}).(int64)
	return to, ok
}
