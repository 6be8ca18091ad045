package bank

import (
	"time"

	"github.com/kazmaps/eventkit/event"
)

// recordTicks gives each recurring event its fact, in the transaction in which the relay adds it.
// Its token is its time, and so is its place in its aggregate.
const recordTicks = `
	CREATE FUNCTION record_tick() RETURNS trigger LANGUAGE plpgsql AS $$
	DECLARE
		millis bigint := convert_from(NEW.value, 'UTF8')::json ->> 'token';
	BEGIN
		INSERT INTO public.accounts AS a VALUES (NEW.aggregate_id, 1) ON CONFLICT (name) DO UPDATE SET entries = a.entries + 1;
		INSERT INTO public.facts (token, aggregate, seq, poison, due, topic, origin)
		VALUES (millis, NEW.aggregate_id, millis, false, to_timestamp(millis / 1000), NEW.topic, 'timetable');
		RETURN NULL;
	END $$;
	CREATE TRIGGER record_tick AFTER INSERT ON eventkit.outbox
	FOR EACH ROW WHEN (NEW.event_type = 'bank.ticked') EXECUTE FUNCTION record_tick();`

// IdleTopic is one that no group reads.
const IdleTopic = "bank.idle"

// idled takes the place of the recurring event once the bank has closed, since that cannot be stopped.
type idled struct{ Entry }

func (idled) Spec() event.Spec { return spec("idled", "idle") }

func (t *Teller) tick(outside *Outside) error {
	return t.outbox.Every("tick", "@every 2s", nil, func(at time.Time) event.Any {
		e := Entry{Token: at.UnixMilli(), Account: "clock"}
		if outside.Is(Closed) {
			return event.New(idled{e})
		}
		return event.New(ticked{e})
	})
}
