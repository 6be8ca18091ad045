// Quickstart is a whole service. A request stores a parcel together with its event, and a
// handler charges for it once.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

type parcelSent struct {
	ParcelID int64 `json:"parcel_id"`
}

func (parcelSent) Spec() event.Spec      { return event.Spec{Type: "parcel.sent", Publisher: "shop"} }
func (p parcelSent) AggregateID() string { return fmt.Sprint("parcel:", p.ParcelID) }

func sendParcel(ctx context.Context, s *eventkit.Service) error {
	return pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
		var id int64
		if err := tx.QueryRow(ctx, `INSERT INTO parcels DEFAULT VALUES RETURNING id`).Scan(&id); err != nil {
			return err
		}
		return s.Outbox.Add(ctx, tx, event.New(parcelSent{ParcelID: id}))
	})
}

func charge(ctx context.Context, tx pgx.Tx, e event.Event[parcelSent]) error {
	log.Println("charging for parcel", e.Payload.ParcelID)
	_, err := tx.Exec(ctx, `INSERT INTO charges VALUES ($1)`, e.Payload.ParcelID)
	return err
}

const tables = `CREATE TABLE IF NOT EXISTS parcels (id bigserial); CREATE TABLE IF NOT EXISTS charges (parcel_id bigint)`

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	s, err := eventkit.Open(ctx, eventkit.Config{Service: "shop", Topics: event.MustCatalog(parcelSent{}).Topics()})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Pool.Exec(ctx, tables); err != nil {
		log.Fatal(err)
	}

	inbox.Handle(s.Consumer, charge)
	http.Handle("GET /health", s.Health())
	http.HandleFunc("POST /parcels", func(w http.ResponseWriter, r *http.Request) {
		if err := sendParcel(r.Context(), s); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	server := &http.Server{Addr: cmp.Or(os.Getenv("ADDR"), "localhost:8080"), ReadHeaderTimeout: 10 * time.Second}
	if err := s.Run(ctx, server); err != nil {
		log.Fatal(err)
	}
}
