package recipes

import (
	"os/exec"
	"testing"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// rolledBack deploys a version that adds the handler for parcel.sent, and then the one before it.
// It returns that, running, with the events of parcel 2 waiting.
func rolledBack(t *testing.T) (older *eventkit.Service) {
	setUpServers(t)
	newer := open(t)
	inbox.Handle(newer.Consumer, charge)
	inbox.Handle(newer.Consumer, closeOrder)
	stop := run(t, newer)
	publish(t, newer, ParcelSent{1})
	awaitEffects(t, newer, "charge parcel:1")
	stop()

	older = open(t)
	inbox.Handle(older.Consumer, closeOrder)
	run(t, older)
	publish(t, older, ParcelSent{2}, ParcelDelivered{2}, ParcelDelivered{3})
	awaitEffects(t, older, "charge parcel:1", "close parcel:3")
	return older
}

func TestEventsWaitThroughARollbackForTheMendedVersion(t *testing.T) {
	rolledBack(t)
	mended := open(t)
	inbox.Handle(mended.Consumer, charge)
	inbox.Handle(mended.Consumer, closeOrder)
	run(t, mended)
	awaitEffects(t, mended, "charge parcel:1", "close parcel:3", "charge parcel:2", "close parcel:2")
}

func TestUnregisteringAHandlerReleasesWhatWaitedBehindIt(t *testing.T) {
	eventctl := testenv.Build(t, "github.com/kazmaps/eventkit/cmd/eventctl")
	s := rolledBack(t)

	const commands = `
		eventctl group unregister --group shop --type parcel.sent --dry-run
		eventctl group unregister --group shop --type parcel.sent --reason "rolled back"`

	shell := exec.CommandContext(t.Context(), "sh", "-ec", `eventctl() { "$0" "$@"; }`+commands, eventctl)
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	awaitEffects(t, s, "charge parcel:1", "close parcel:3", "close parcel:2")
}
