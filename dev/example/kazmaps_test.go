package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func TestServicesWorkTogether(t *testing.T) {
	// The services' topics and groups have fixed names, so they get a broker of their own.
	broker, err := launch.StartKafka(t.Context(), launch.KafkaConfig{})
	testenv.Check(t, err)
	t.Cleanup(broker.Close)
	url := testenv.Database(t)
	env := []string{"DATABASE_URL=" + url, "KAFKA_BROKERS=" + strings.Join(broker.Brokers, ",")}
	launcher := testenv.Start(t, env, testenv.Build(t, "."), "kazmaps", "-port", "0")
	launcher.Await(t, "the services are ready", func() bool { return strings.Contains(launcher.Output(), "Ready.") })
	urls := map[string]string{}
	for _, line := range regexp.MustCompile(`(?m)^(\w+) +(http://\S+)$`).FindAllStringSubmatch(launcher.Output(), -1) {
		urls[line[1]] = line[2]
	}

	for _, story := range []struct {
		name string
		tell func(c client, user int64)
	}{{"reviews", reviews}, {"bans", bans}, {"push tokens", pushTokens}, {"photos", photos}, {"pushes", pushes}, {"bad requests", badRequests}} {
		t.Run(story.name, func(t *testing.T) {
			c := client{t: t, urls: urls}
			story.tell(c, c.create("user_id", "user POST /users", `{"name": "Example User"}`))
		})
	}

	pool := testenv.Pool(t, url)
	testenv.Eventually(t, "nothing is pending or stored", func() bool {
		var left int
		testenv.Check(t, pool.QueryRow(t.Context(), `SELECT (SELECT count(*) FROM eventkit.outbox) + (SELECT count(*) FROM eventkit.stored_events)`).Scan(&left))
		return left == 0
	})
	if err := launcher.Stop(os.Interrupt, testenv.Patience); err != nil {
		t.Errorf("after an interrupt: %v", err)
	}
	for name, url := range urls {
		if response, err := http.Get(url + "/ready"); err == nil {
			response.Body.Close()
			t.Errorf("the %s service outlived the launcher", name)
		}
	}
}

func reviews(c client, user int64) {
	first := c.create("review_id", "review POST /reviews", fmt.Sprintf(`{"place_id": 7, "user_id": %d, "rating": 5}`, user))
	c.await(fmt.Sprintf("user GET /users/%d", user), `"reviews":1,"level":1`)
	marked := client{t: c.t, urls: c.urls, correlationID: "second-review"}
	marked.call(http.StatusOK, "review POST /reviews", fmt.Sprintf(`{"place_id": 7, "user_id": %d, "rating": 4}`, user))
	c.await("review GET /places/7", `{"reviews":2,"rating":4.5}`)
	// The request's correlation id passes through two services and two events.
	c.await(fmt.Sprintf("notification GET /users/%d/notifications", user), `{"text":"Congratulations on level 2!","correlation_id":"second-review"}`)

	c.call(http.StatusOK, fmt.Sprintf("review PATCH /reviews/%d", first), `{"rating": 2}`)
	c.await("review GET /places/7", `{"reviews":2,"rating":3}`)
	c.call(http.StatusOK, fmt.Sprintf("review POST /reviews/%d/reply", first), `{"user_id": 88, "text": "Thank you"}`)
	c.call(http.StatusOK, fmt.Sprintf("review DELETE /reviews/%d", first), "")
	c.await("review GET /places/7", `{"reviews":1,"rating":4}`)
	c.await(fmt.Sprintf("user GET /users/%d", user), `"reviews":1,"level":2`)
	c.awaitNotifications(user, "Congratulations on level 2!", fmt.Sprintf("The owner replied to your review %d.", first))
}

func bans(c client, user int64) {
	review := fmt.Sprintf(`{"place_id": 8, "user_id": %d, "rating": 1}`, user)
	c.call(http.StatusOK, fmt.Sprintf("user PUT /users/%d/ban", user), `{"reason": "spam"}`)
	c.await(fmt.Sprintf("review GET /bans/%d", user), `"expires_at":null`)
	c.call(http.StatusForbidden, "review POST /reviews", review)
	c.call(http.StatusOK, fmt.Sprintf("user DELETE /users/%d/ban", user), "")
	c.await(fmt.Sprintf("review GET /bans/%d", user), "no rows")
	c.call(http.StatusOK, "review POST /reviews", review)
}

func pushTokens(c client, user int64) {
	path := fmt.Sprintf(" /users/%d/push-tokens", user)
	for i := range 10 {
		device := fmt.Sprintf(`{"token": "gone-%d", "platform": "android"}`, i)
		c.call(http.StatusOK, "user POST"+path, device)
		c.call(http.StatusOK, "user DELETE"+path, device)
	}
	c.call(http.StatusOK, "user POST"+path, `{"token": "kept", "platform": "android"}`)
	c.call(http.StatusOK, "user PUT"+path, `{"token": "kept", "platform": "ios"}`)
	c.await(fmt.Sprintf("notification GET /users/%d/devices", user), `["ios"]`)
}

func photos(c client, user int64) {
	upload := fmt.Sprintf(`{"place_id": 7, "user_id": %d, "type": "place", "url": "https://example.com/1.jpg"}`, user)
	good, bad := c.create("photo_id", "media POST /photos", upload), c.create("photo_id", "media POST /photos", upload)
	c.await(fmt.Sprintf("media GET /photos/%d", bad), `.webp","status":"pending"`)
	c.call(http.StatusOK, fmt.Sprintf("moderation POST /photos/%d/approve", good), "")
	c.call(http.StatusOK, fmt.Sprintf("moderation POST /photos/%d/reject?reason=blurred", bad), "")
	c.await(fmt.Sprintf("media GET /photos/%d", good), `"status":"published"`)
	c.await(fmt.Sprintf("media GET /photos/%d", bad), `"status":"rejected"`)
	c.awaitNotifications(user, fmt.Sprintf("Your photo %d is published.", good), fmt.Sprintf("Your photo %d was rejected: blurred.", bad))
	if sizes := c.call(http.StatusOK, fmt.Sprintf("media GET /photos/%d/derivatives", good), ""); strings.Count(sizes, ".webp") != 3 {
		c.t.Errorf("the derivatives are %s", sizes)
	}
	c.call(http.StatusOK, fmt.Sprintf("media PUT /photos/%d/tags", good), `{"tags": ["menu"]}`)
	c.call(http.StatusOK, fmt.Sprintf("media DELETE /photos/%d", good), "")
}

// More pushes than the provider's quota wait out its outage, and each then arrives once.
func pushes(c client, user int64) {
	const bookings = 15
	var seen struct {
		Refused  int
		Accepted []struct {
			UserID int64 `json:"user_id"`
		}
	}
	arrived := func() (n int) {
		testenv.Check(c.t, json.Unmarshal([]byte(c.call(http.StatusOK, "provider GET /pushes", "")), &seen))
		for _, push := range seen.Accepted {
			if push.UserID == user {
				n++
			}
		}
		return n
	}
	c.call(http.StatusOK, "provider PUT /outage", "")
	for range bookings {
		c.call(http.StatusOK, "booking POST /bookings/confirmed", fmt.Sprintf(`{"user_id": %d}`, user))
	}
	c.awaitNotifications(user, slices.Repeat([]string{"Your booking is confirmed."}, bookings)...)
	testenv.Eventually(c.t, "the provider has refused twice", func() bool { return arrived() == 0 && seen.Refused >= 2 })
	c.call(http.StatusOK, "provider DELETE /outage", "")
	testenv.Eventually(c.t, "every push has arrived", func() bool { return arrived() == bookings })
}

func badRequests(c client, user int64) {
	if answer := c.call(http.StatusBadRequest, "review POST /reviews", fmt.Sprintf(`{"place_id": 9, "user_id": %d, "rating": 9}`, user)); !strings.Contains(answer, "rating is 9") {
		c.t.Errorf("the refusal does not name the field: %s", answer)
	}
	c.call(http.StatusBadRequest, "review POST /reviews", `{"rating":`)
	c.call(http.StatusNotFound, "review DELETE /reviews/999", "")
	c.call(http.StatusNotFound, "user PATCH /users/nobody", `{"name": "Another Name"}`)
	c.call(http.StatusOK, fmt.Sprintf("user PATCH /users/%d", user), `{"name": "Another Name"}`)
	if answer := c.call(http.StatusOK, "user POST /users", `{"name": "Example User", "email": "user@example.com"}`); !strings.Contains(answer, `"u***@example.com"`) {
		c.t.Errorf("the event's email is not masked: %s", answer)
	}
}

// client sends requests that are written "service METHOD /path".
type client struct {
	t             *testing.T
	urls          map[string]string
	correlationID string
}

func (c client) send(target, body string) (status int, answer string) {
	c.t.Helper()
	words := strings.Fields(target)
	request, err := http.NewRequestWithContext(c.t.Context(), words[1], c.urls[words[0]]+words[2], strings.NewReader(body))
	testenv.Check(c.t, err)
	request.Close = true
	request.Header.Set("Correlation-Id", c.correlationID)
	response, err := http.DefaultClient.Do(request)
	testenv.Check(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testenv.Check(c.t, err)
	return response.StatusCode, string(text)
}

func (c client) call(want int, target, body string) string {
	c.t.Helper()
	status, answer := c.send(target, body)
	if status != want {
		c.t.Fatalf("%s: %d %s, want %d", target, status, answer, want)
	}
	return answer
}

// create returns a field of the event that the request added.
func (c client) create(field, target, body string) (id int64) {
	c.t.Helper()
	var document map[string]json.RawMessage
	testenv.Check(c.t, json.Unmarshal([]byte(c.call(http.StatusOK, target, body)), &document))
	testenv.Check(c.t, json.Unmarshal(document[field], &id))
	return id
}

func (c client) await(target, want string) {
	c.t.Helper()
	testenv.Eventually(c.t, target+" shows "+want, func() bool {
		_, answer := c.send(target, "")
		return strings.Contains(answer, want)
	})
}

// awaitNotifications waits until the user has exactly these, in any order.
func (c client) awaitNotifications(user int64, want ...string) {
	c.t.Helper()
	var got []struct{ Text string }
	testenv.Eventually(c.t, fmt.Sprintf("user %d is told %q", user, want), func() bool {
		testenv.Check(c.t, json.Unmarshal([]byte(c.call(http.StatusOK, fmt.Sprintf("notification GET /users/%d/notifications", user), "")), &got))
		return len(got) >= len(want)
	})
	var texts []string
	for _, n := range got {
		texts = append(texts, n.Text)
	}
	slices.Sort(texts)
	slices.Sort(want)
	if !slices.Equal(texts, want) {
		c.t.Errorf("user %d was told %q, want %q", user, texts, want)
	}
}
