package contract_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/inbox"
)

func ExampleJSONSchema() {
	schema, err := contract.JSONSchema(event.UserUnbanned{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", schema)
	// Output:
	// {
	//   "$schema": "https://json-schema.org/draft/2020-12/schema",
	//   "properties": {
	//     "user_id": {
	//       "type": "integer",
	//       "format": "int64"
	//     }
	//   },
	//   "type": "object",
	//   "required": [
	//     "user_id"
	//   ],
	//   "title": "user.unbanned",
	//   "description": "The user's ban was lifted."
	// }
}

func ExampleCheckConsumes() {
	pool, err := pgxpool.New(context.Background(), "") // the check makes no connection
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	consumer, _ := inbox.New(pool, inbox.Config{Service: "loyalty"})
	inbox.Handle(consumer, func(context.Context, pgx.Tx, event.Event[event.ReviewCreated]) error { return nil })

	// The built-in event's Spec does not list this service, so its own test declares it.
	fmt.Println(contract.CheckConsumes(consumer, event.ReviewCreated{}))
	// Output: <nil>
}
