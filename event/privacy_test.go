package event_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/kazmaps/eventkit/event"
)

var (
	emails = map[string]string{
		"aidar@example.com": "a***@example.com", " aidar@example.com\n": "a***@example.com", "a***@example.com": "a***@example.com",
		"әлия@пошта.қаз": "ә***@пошта.қаз", "a***idar@example.com": "a***@example.com", "_x@example.com": "***@example.com",
		"aidar": "***", "@example.com": "***", "a@b.kz, c@d.kz": "***", "Aidar <aidar@example.com>": "***", "": "",
	}
	phones = map[string]string{
		"+77011234567": "+7 *** *** 67", "+7 (701) 123-45-67": "+7 *** *** 67", "87011234567": "+7 *** *** 67",
		"+7 *** *** 67": "+7 *** *** 67", "7011234567": "*** *** 67", "+442079460958": "+4 *** *** 58",
		"+7 *** *** 7011234567": "+7 *** *** 67", "112": "***", "٠١٢٣٤٥٦٧٨٩": "***", "": "",
	}
)

func TestMasks(t *testing.T) {
	t.Parallel()
	for clear, want := range emails {
		if got := event.MaskEmail(clear); got != want {
			t.Errorf("MaskEmail(%q) = %q, want %q", clear, got, want)
		}
	}
	for clear, want := range phones {
		if got := event.MaskPhone(clear); got != want {
			t.Errorf("MaskPhone(%q) = %q, want %q", clear, got, want)
		}
	}
}

func FuzzMasking(f *testing.F) {
	for _, seeds := range []map[string]string{emails, phones} {
		for seed := range seeds {
			f.Add(seed)
		}
	}
	f.Add("\xff@\xff")
	maskedEmail := regexp.MustCompile(`^(|\*\*\*|.?\*\*\*@[^@\s]+)$`)
	maskedPhone := regexp.MustCompile(`^(|\*\*\*|(\+\d )?\*\*\* \*\*\* \d\d)$`)
	f.Fuzz(func(t *testing.T, text string) {
		if got := event.MaskEmail(text); !maskedEmail.MatchString(got) || event.MaskEmail(got) != got || !utf8.ValidString(got) {
			t.Errorf("MaskEmail(%q) = %q, then %q", text, got, event.MaskEmail(got))
		}
		if got := event.MaskPhone(text); !maskedPhone.MatchString(got) || event.MaskPhone(got) != got {
			t.Errorf("MaskPhone(%q) = %q, then %q", text, got, event.MaskPhone(got))
		}
	})
}

type wrappedUser struct {
	User  event.UserRegistered    `json:"user"`
	Users []*event.UserRegistered `json:"users"`
}

func (wrappedUser) Spec() event.Spec {
	return event.Spec{Type: "user.registered", Version: "2", Publisher: "user"}
}
func (p wrappedUser) AggregateID() string { return p.User.AggregateID() }

func TestNoWayOfBuildingTheEventSendsClearContacts(t *testing.T) {
	t.Parallel()
	email, phone := "aidar@example.com", "+77011234567"
	p := event.UserRegistered{UserID: 1, Name: "n", Email: &email, Phone: &phone}
	late := event.New(event.UserRegistered{UserID: 1, Name: "n"})
	late.Payload.Email, late.Payload.Phone = &email, &phone
	wrapped := wrappedUser{p, []*event.UserRegistered{&p}}

	var outputs [][]byte
	for _, e := range []event.Any{event.New(p), late, &late, event.New(wrapped, event.AlsoAs(p))} {
		for _, r := range encode(t, e) {
			outputs = append(outputs, r.Value)
		}
	}
	for _, value := range []any{p, &p, late, wrapped, map[string]event.Payload{"p": p}} {
		data, err := json.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		outputs = append(outputs, data)
	}
	for _, data := range outputs {
		if !bytes.Contains(data, []byte(`"email":"a***@example.com","phone":"+7 *** *** 67"`)) || bytes.Contains(data, []byte("aidar")) {
			t.Errorf("not masked: %s", data)
		}
	}
	if logs := logged(p, late); strings.Contains(logs, "aidar") || strings.Contains(logs, "701123") {
		t.Errorf("not masked: %s", logs)
	}
	if email != "aidar@example.com" || phone != "+77011234567" {
		t.Error("the caller's values were changed")
	}
}

// logged prints values in every usual way.
func logged(values ...any) string {
	var b bytes.Buffer
	for _, v := range values {
		slog.New(slog.NewJSONHandler(&b, nil)).Info("", "value", v)
		slog.New(slog.NewTextHandler(&b, nil)).Info("", "value", v)
		fmt.Fprintf(&b, "%v %+v %#v %s %q\n", v, v, v, v, v)
	}
	return b.String()
}

func TestPushTokensTravelInThePayloadOnly(t *testing.T) {
	t.Parallel()
	created := event.UserPushTokenCreated{UserID: 1, Token: "SECRET", Platform: "android"}
	for _, p := range []event.Payload{created, event.UserPushTokenUpdated(created), event.UserPushTokenDeleted(created)} {
		e := event.New(p)
		r := encode(t, e)[0]
		if !bytes.Contains(r.Value, []byte("SECRET")) {
			t.Errorf("the payload lacks the token: %s", r.Value)
		}
		if text := logged(p, e, &e, string(r.Key), r.Headers); strings.Contains(text, "SECRET") || !strings.Contains(text, "android") {
			t.Errorf("want the platform and no token: %s", text)
		}
	}

	r := encode(t, event.New(created))[0]
	for _, value := range []string{`{"user_id":"SECRET"}`, `{"token":SECRET}`, `{"user_id":1,"token":["SECRET"]}`, `"SECRET"`} {
		r.Value = []byte(value)
		if _, err := event.Decode[event.UserPushTokenCreated](r); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got error %v", value, err)
		}
	}
	created.Token += "\xff"
	if _, err := event.Encode(t.Context(), "user", event.New(created)); err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got error %v", err)
	}
}
