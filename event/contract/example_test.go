package contract_test

import (
	"fmt"
	"log"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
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
