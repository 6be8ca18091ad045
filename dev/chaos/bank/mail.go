package bank

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/inbox"
)

// mail is the batch job of MailGroup. It has no effect in Postgres: the journal has what it sent.
// It fails each flawed or poisoned entry alone. The entries are by the ids of their events.
func (b bookkeeper) mail(ctx context.Context, entries map[string]Entry) error {
	if err := b.outside.callProvider(); err != nil {
		return err
	}
	Sleep(ctx, 20*time.Millisecond)
	failed := inbox.BatchErrors{}
	for id, e := range entries {
		b.called(e)
		switch {
		case e.Flaw != 0 && b.stumbles(ctx, e):
			failed[id] = errors.New("flaky")
		case e.Poison:
			failed[id] = b.choke(e)
		}
		if failed[id] == nil {
			b.outside.Note(check.Sighting{Act: check.Mailed, Group: b.group, Token: e.Token})
		}
	}
	return failed
}
