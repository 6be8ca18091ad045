package console_test

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq/console"
)

func Example() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	page, err := console.New(pool, console.Config{
		// Here a proxy in front of the admin port has logged the person in.
		Operator: func(r *http.Request) string { return r.Header.Get("X-Forwarded-Email") },
	})
	if err != nil {
		log.Fatal(err)
	}
	admin := http.NewServeMux()
	admin.Handle("/admin/events/", page)
}

func ExampleNewMulti() {
	var databases []console.Database
	for _, service := range []string{"user", "review", "notification"} {
		// A pool connects on demand, so a database that is down does not stop the start.
		pool, err := pgxpool.New(context.Background(), "postgres://console@"+service+"-db/"+service)
		if err != nil {
			log.Fatal(err)
		}
		defer pool.Close()
		databases = append(databases, console.Database{Name: service, Pool: pool})
	}

	page, err := console.NewMulti(databases, console.Config{
		Operator: func(r *http.Request) string { return r.Header.Get("X-Forwarded-Email") },
	})
	if err != nil {
		log.Fatal(err)
	}
	admin := http.NewServeMux()
	admin.Handle("/admin/events/", page)
}
