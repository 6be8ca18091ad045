package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/kazmaps/eventkit/dlq/console"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestDiscardAllLetsNoSuccessorRunAndWaitsOnlyForWhatHangs(t *testing.T) {
	s := newSite(t, console.Config{Operator: onCall})
	hanging, timeOut := context.WithCancel(t.Context())
	defer timeOut()
	called := make(chan struct{})
	s.failing("hangs", "timed out")
	s.On("hangs", func() error {
		close(called)
		<-hanging.Done()
		return errors.New("timed out")
	})
	for i := range 200 {
		s.Deliver(admintest.Record("made", fmt.Sprint("behind", i), "a"))
	}
	s.Run(nil)
	s.send("do=replay&group=g&id=hangs&reason=r")
	<-called

	form := formOf(s.get(http.StatusOK, "?view=confirm&do=discard-all&group=g&state=all", "Discard 203 events"), "reason", "r")
	answer, answered := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(answered)
		s.page.ServeHTTP(answer, post(form))
	}()
	testenv.Eventually(t, "all the events to go", func() bool { return len(s.Texts(`SELECT event_id FROM events`)) == 0 })
	timeOut()
	<-answered
	s.get(http.StatusOK, answer.Header().Get("Location"), "203 events discarded")
	s.WantEffects()
}
