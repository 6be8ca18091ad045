package dlq_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
)

// After a fix is deployed, replay what the bug killed.
func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	queue, err := dlq.New(pool, dlq.Config{})
	if err != nil {
		log.Fatal(err)
	}

	letters, err := queue.List(ctx, dlq.Filter{Group: "notification", Type: "review.replied"})
	if err != nil {
		log.Fatal(err)
	}
	for _, l := range letters {
		fmt.Printf("%s holds back %d events: %s\n", l.ID, l.Blocked, l.Error)
		err := queue.Replay(ctx, dlq.Action{Group: l.Group, Actor: "on-call", Reason: "template fixed"}, l.ID)
		switch {
		case errors.Is(err, dlq.ErrNotDead), errors.Is(err, dlq.ErrNotFound):
			fmt.Println("somebody was quicker:", err)
		case err != nil:
			log.Fatal(err)
		}
	}
}

func ExamplePermanent() {
	errGone := errors.New("the place was deleted")
	err := dlq.Permanent(errGone) // a handler that returns this is not tried again
	fmt.Println(errors.Is(err, errGone), dlq.Permanent(nil))
	// Output: true <nil>
}
