package redrive

import (
	"maps"
	"testing"

	"github.com/kazmaps/eventkit/envelope"
)

func TestARevivedLetterKeepsTheIdentityItHadInItsTopic(t *testing.T) {
	t.Parallel()
	for want, headers := range map[string]map[string]string{
		"own":       {"event-id": "own", "_watermill_message_uuid": "other"},
		"uuid":      {"_watermill_message_uuid": "uuid"},
		"shop#7":    {"ce_source": "shop", "ce_id": "7"},
		"t:7":       {"id": "7"},
		"t/2/5":     {"Event-Id": "t/2/5"},
		"t.dlq/0/9": {},
	} {
		record, e := revive(envelope.Record{Topic: "t.dlq", Offset: 9, Headers: headers}, "g", "t")
		if again, _ := envelope.Read(record); e.ID != want || again.ID != want {
			t.Errorf("%v: got %s, read back as %s, want %s", headers, e.ID, again.ID, want)
		}
	}
}

func TestARevivedLetterLosesTheMarksOfDeathAndNothingElse(t *testing.T) {
	t.Parallel()
	record, _ := revive(envelope.Record{Topic: "t.dlq", Headers: map[string]string{
		"Event-Id": "e", "Aggregate-Id": "a", "Dlq-Group": "g", "dlq-time": "then", "Dlq-Offset\x00#0": "1", "reason_poisoned": "bug",
		"handler_poisoned": "h", "redrive-group": "earlier", "Dlq-Own": "kept",
	}}, "g", "t")
	want := map[string]string{"Event-Id": "e", "Aggregate-Id": "a", "Redrive-Group": "g", "Dlq-Own": "kept"}
	if !maps.Equal(record.Headers, want) || record.Key != nil || record.Value != nil {
		t.Errorf("got %+v", record)
	}
}
