package admin_test

import (
	"context"
	"errors"
	"testing"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

func TestOnlyAnOperatorResetsPublishesOrAcceptsALoss(t *testing.T) {
	for _, role := range []string{"eventkit_viewer", "eventkit_service", "eventkit_operator"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			ctx, topic := t.Context(), testenv.Name(t, "made")
			g := admintest.NewDatabase(t).Group(testenv.Name(t, "g"), admintest.Key(topic))
			g.Deliver(admintest.Record(topic, "e", "a"))
			client, err := kafkaclient.Connect(ctx, kafkaclient.Config{Brokers: testenv.Kafka(t)})
			g.Must(err)
			t.Cleanup(client.Close)
			_, err = client.Ensure(ctx, []topics.Topic{{Name: topic, Partitions: 1}})
			g.Must(err)
			// A commit beyond the end is what a truncation leaves.
			g.Must(client.CommitOffsets(ctx, g.Name, "", transport.Offsets{topic: {0: 5}}))
			pool, _ := login(t, g.Database, role)
			store := admin.New(pool, g.Store.Schema())

			backlog, err := monitor.ReadBacklog(ctx, store.Viewer, client, g.Name, []string{topic})
			if g.Must(err); len(backlog.Losses) != 1 {
				t.Fatalf("got %+v", backlog)
			}
			var sent bool
			_, acceptErr := store.AcceptLosses(ctx, g.Action(), client)
			_, resetErr := store.Reset(ctx, g.Action(), client, admin.ResetOptions{})
			publishErr := store.Publish(ctx, "me", "r", envelope.Envelope{ID: "x"}, func(context.Context) error {
				sent = true
				return nil
			})
			if role == "eventkit_operator" {
				g.Must(errors.Join(acceptErr, resetErr, publishErr))
				g.Want(`SELECT action || ' ' || outcome FROM audit_trail ORDER BY id`, "accept-loss accepted", "reset reset", "publish sent")
				return
			}
			wantDenied(t, "accept-loss", acceptErr)
			wantDenied(t, "reset", resetErr)
			wantDenied(t, "publish", publishErr)
			g.Want(`SELECT cause FROM losses WHERE accepted`)
			if at, err := client.CommittedOffsets(ctx, g.Name, []string{topic}); err != nil || at[topic][0] != 5 || sent {
				t.Errorf("Kafka was changed: offsets %v, sent %t, %v", at, sent, err)
			}
		})
	}
}
