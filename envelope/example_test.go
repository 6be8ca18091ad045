package envelope_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"go.opentelemetry.io/otel/baggage"

	"github.com/kazmaps/eventkit/envelope"
)

func ExampleRead() {
	// A record from a producer that sends no event id.
	e, err := envelope.Read(envelope.Record{
		Topic: "review.created", Partition: 3, Offset: 42,
		Headers: map[string]string{"event-type": "review.created", "schema-version": "1"},
		Value:   []byte(`{"review_id":1001}`),
	})
	fmt.Println(e.ID, e.Type, err)
	// Output: review.created/3/42 review.created <nil>
}

func ExampleMiddleware() {
	handler := envelope.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		// Events added with r.Context() carry this id.
		fmt.Println(envelope.CorrelationID(r.Context()))
	}))
	request := httptest.NewRequest(http.MethodPost, "/reviews", nil)
	request.Header.Set("Correlation-Id", "request-7")
	handler.ServeHTTP(httptest.NewRecorder(), request)
	// Output: request-7
}

func ExampleBaggageMiddleware() {
	handler := envelope.BaggageMiddleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		// Events added with r.Context() carry this to their handlers.
		fmt.Println(baggage.FromContext(r.Context()))
	}), "tenant")
	request := httptest.NewRequest(http.MethodPost, "/reviews", nil)
	request.Header.Set("baggage", "tenant=7,role=admin")
	handler.ServeHTTP(httptest.NewRecorder(), request)
	// Output: tenant=7
}
