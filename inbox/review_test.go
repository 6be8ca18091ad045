package inbox_test

import (
	"strconv"
	"testing"

	"github.com/kazmaps/eventkit/inbox"
)

// The migration to format 3 leaves all that was parked as blocked, however much one aggregate has.
func TestBlockedEventsOfOneAggregateGetTheirPlacesThoughOneStatementWouldTakeTooLong(t *testing.T) {
	t.Parallel()
	const blocked = 25_000
	r := newRig(t, openedTopic, closedTopic)
	r.run(r.doors(inbox.Config{}, breaking("a1")))
	r.add(opening("a1"))
	r.await(storedSQL, "dead/3")

	// This makes them stand for some hundreds of thousands: 10 s in all, where a round trip may take 8.
	r.exec(`CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN PERFORM pg_sleep(0.0004 * (SELECT count(*) FROM changed)); RETURN NULL; END';
		CREATE TRIGGER slow AFTER UPDATE ON events REFERENCING NEW TABLE AS changed EXECUTE FUNCTION slow()`)
	r.exec(`WITH parked AS (
			INSERT INTO events (queue_id, event_id, group_name, admission, aggregate_id, event_type, major, correlation_id,
				handler, outbox, outbox_row, topic, kafka_partition, kafka_offset, record_headers)
			SELECT queue_id, 'e' || n, group_name, 'blocked', aggregate_id, event_type, major, correlation_id,
				handler, outbox, outbox_row + n, topic, kafka_partition, n, record_headers
			FROM events, generate_series($1::integer, 1, -1) n)
		UPDATE queues SET review_at = now()`, blocked)

	r.await(`SELECT count(*)::text FROM queues WHERE review_at IS NOT NULL`, "0")
	r.expect(`SELECT count(*)::text FROM events WHERE place = kafka_offset + 1`, strconv.Itoa(1+blocked))
	r.expect(`SELECT state FROM queues`, "dead")
}
