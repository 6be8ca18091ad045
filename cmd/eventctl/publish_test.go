package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/topics"
)

const review = `{"review_id":1,"place_id":2,"user_id":3,"rating":5}`

func TestADryRunOfPublishValidatesWithNoServer(t *testing.T) {
	t.Parallel()
	sh := shell{t, nil}
	const publish = "publish review.created --dry-run --data"
	sh.run(exitFine, publish, review).has("review.created v1", "Nothing was sent")
	file := filepath.Join(t.TempDir(), "review.json")
	if err := os.WriteFile(file, []byte(review), 0o600); err != nil {
		t.Fatal(err)
	}
	sh.run(exitFine, publish, "@"+file, "--json").values("event_type source", "review.created review")

	sh.run(exitFailed, publish, strings.Replace(review, "5", "9", 1)).has("rating is 9")
	sh.run(exitFailed, publish, `{"review_id":1}`).has("place_id")
	sh.run(exitFailed, publish, `{"ratng":1}`).has(`no field "ratng"`)
	sh.run(exitFailed, publish, `{`)
	sh.run(exitFailed, publish, review, "--aggregate", "other").has(`--aggregate is "other"`)
	sh.run(exitFailed, publish, review, "--event-id", "a\nb").has("ID")
	sh.run(exitFailed, publish, review, "--version", "9").has("no version 9")
	sh.run(exitFailed, "publish no.such --dry-run --data {}").has("--catalog")
	sh.run(exitUsage, publish, "@"+file+".none").has("--data")
	sh.run(exitUsage, "publish review.created --data", review).has("--reason")
}

func TestPublishSendsAValidEnvelopeAndIsAudited(t *testing.T) {
	s := newStage(t)
	own := func(name string) string {
		file := filepath.Join(t.TempDir(), "asyncapi.json")
		s.Must(os.WriteFile(file, []byte(strings.ReplaceAll(s.sh.run(exitFine, "catalog asyncapi").stdout, topics.ReviewCreated, name)), 0o600))
		return "publish " + name + " --aggregate review:1 --reason lost --catalog " + file + " --data " + review
	}
	publish := own(s.made)
	s.sh.run(exitFine, publish+" --dry-run")
	s.sh.run(exitFine, publish+" --event-id e1").has("Sent.")
	s.sh.run(exitFine, publish+" --event-id e1")
	s.sh.run(exitFailed, own(s.made+"-none")+" --event-id e2")

	sent := s.read(s.made)
	if len(sent) != 2 {
		t.Fatalf("the topic has %d records", len(sent))
	}
	e, err := envelope.Read(sent[0])
	s.Must(err)
	s.Must(e.Validate())
	if string(sent[0].Key) != "review:1" || string(sent[0].Value) != review || e.PublishedAt.IsZero() {
		t.Errorf("got %+v", sent[0])
	}
	g := s.Group(s.group, admintest.Key(s.made))
	s.consume(g)
	g.WantEffects("e1")
	s.sh.run(exitFine, "dlq audit --json").values("action actor reason event_id outcome",
		"publish on-call lost e2 rejected; publish on-call lost e1 sent; publish on-call lost e1 sent")
}
