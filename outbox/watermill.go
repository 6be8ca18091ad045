package outbox

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	wsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

type eventKey struct{}

// Message validates e as Add does, and returns it as a message for a watermill-sql Publisher
// with [Outbox.SchemaAdapter]. It has the correlation id, cause and trace of ctx. Metadata
// may be added to it and becomes headers; a new context must derive from its own.
func (o *Outbox) Message(ctx context.Context, e event.Any) (*message.Message, error) {
	encoded, err := o.encode(ctx, e, time.Time{})
	if err != nil {
		return nil, err
	}
	encoded.span.End()
	msg := transport.Message(encoded.Records[0])
	msg.Payload = bytes.Clone(msg.Payload)
	msg.SetContext(context.WithValue(ctx, eventKey{}, encoded.Event))
	return msg, nil
}

// SchemaAdapter lets watermill-sql's Publisher add to this outbox, with the validation
// and order of [Outbox.Add]. It takes the messages of [Outbox.Message], each published to
// the topic of its event. It is for publishing only, and Migrate creates its tables.
func (o *Outbox) SchemaAdapter() wsql.SchemaAdapter { return adapter{o} }

type adapter struct{ box *Outbox }

var errPublishOnly = errors.New("outbox: the schema adapter is for publishing only: Relay reads the outbox")

func (a adapter) InsertQuery(topic string, messages message.Messages) (wsql.Query, error) {
	if len(messages) == 0 {
		return wsql.Query{Query: "SELECT"}, nil
	}
	events := make([]outboxdb.Event, len(messages))
	for i, msg := range messages {
		var err error
		if events[i], err = a.eventOf(topic, msg); err != nil {
			return wsql.Query{}, fmt.Errorf("outbox: %w", err)
		}
	}
	a.box.added.Wake()
	statement, args := a.box.db.AddStatement(events)
	return wsql.Query{Query: statement, Args: portable(args)}, nil
}

// eventOf refuses a message that no longer says what was validated.
func (a adapter) eventOf(topic string, msg *message.Message) (outboxdb.Event, error) {
	if msg == nil {
		return outboxdb.Event{}, errors.New("the message is nil")
	}
	e, ok := msg.Context().Value(eventKey{}).(outboxdb.Event)
	switch {
	case !ok:
		return e, fmt.Errorf("message %.64q did not come from Outbox.Message, or its context was replaced", msg.UUID)
	case e.Header(envelope.HeaderSource) != a.box.config.Service:
		return e, fmt.Errorf("%s: the message is from the outbox of service %q", e.Type(), e.Header(envelope.HeaderSource))
	case !slices.ContainsFunc(e.Records, func(r envelope.Record) bool { return r.Topic == topic }):
		return e, fmt.Errorf("%s: its topic is %q, not %q", e.Type(), e.Records[0].Topic, topic)
	case msg.UUID != e.Header(envelope.HeaderEventID) || !bytes.Equal(msg.Payload, e.Records[0].Value):
		return e, fmt.Errorf("%s: the message's UUID or Payload was changed after it was validated", e.Type())
	}
	extra := map[string]string{}
	for name, value := range msg.Metadata {
		switch own, isOwn := e.Records[0].Headers[name]; {
		case isOwn && own == value:
		case isReserved(name):
			return e, fmt.Errorf("%s: the message's metadata sets %.64q, which is eventkit's to write", e.Type(), name)
		default:
			extra[name] = value
		}
	}
	e.Records = slices.Clone(e.Records)
	for i := range e.Records {
		e.Records[i].Headers = maps.Clone(e.Records[i].Headers)
		maps.Copy(e.Records[i].Headers, extra)
	}
	return e, a.box.checkSize(e)
}

func isReserved(header string) bool {
	return strings.HasPrefix(header, "_eventkit") || slices.ContainsFunc([]string{
		envelope.HeaderEventID, envelope.HeaderEventType, envelope.HeaderSchemaVersion, envelope.HeaderSchemaVersions,
		envelope.HeaderSource, envelope.HeaderAggregateID, envelope.HeaderCorrelationID, envelope.HeaderCausationID,
		envelope.HeaderIdempotencyKey, envelope.HeaderOccurredAt, envelope.HeaderPublishedAt, envelope.HeaderTraceParent,
		envelope.HeaderTraceState, envelope.HeaderPosition, envelope.HeaderAfter, envelope.HeaderWatermillID,
	}, func(own string) bool { return strings.EqualFold(own, header) })
}

// SelectQuery cannot return an error, so it returns a statement that raises one.
func (adapter) SelectQuery(string, string, wsql.OffsetsAdapter) wsql.Query {
	return wsql.Query{Query: "DO $$ BEGIN RAISE '" + errPublishOnly.Error() + "'; END $$"}
}

func (adapter) UnmarshalMessage(wsql.Scanner) (wsql.Row, error) { return wsql.Row{}, errPublishOnly }
func (adapter) SchemaInitializingQueries(string) []wsql.Query   { return nil }
func (adapter) SubscribeIsolationLevel() sql.IsolationLevel     { return sql.LevelReadCommitted }
