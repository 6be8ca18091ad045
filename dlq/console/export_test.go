package console

import (
	"net/http"
	"time"
)

// SetPageTimeout spares a test the wait.
func SetPageTimeout(page http.Handler, timeout time.Duration) {
	page.(*handler).timeout = timeout //nolint:errcheck // it always is one
}
