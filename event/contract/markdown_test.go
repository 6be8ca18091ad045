package contract_test

import (
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
)

func wantOnPage(t *testing.T, p event.Payload, parts ...string) {
	t.Helper()
	page, err := contract.Contract{Title: "T", Catalog: event.MustCatalog(p)}.Markdown()
	must(t, err)
	for _, part := range parts {
		if !strings.Contains(string(page), part) {
			t.Errorf("no %q in:\n%s", part, page)
		}
	}
}

func TestThePageSaysAllAboutAnEvent(t *testing.T) {
	t.Parallel()
	wantOnPage(t, event.ModerationRejected{PhotoID: 8, Reason: "blurred"},
		"[moderation.rejected v1](#moderationrejected-v1)", "## moderation.rejected v1\n\nThe photo failed moderation.",
		"| Topic | `moderation.rejected` |", "| Publisher | moderation (external", "| Version | 1 |", "| Consumers | media, notification |",
		"| Retention | 30 days |", "| Dead letters | `moderation.rejected.dlq`, 90 days |", "| `photo_id` | int64 | yes |",
		"the key `photo:8`", `"reason": "blurred"`,
		"```mermaid\nflowchart LR\n  p0([\"moderation\"])\n  t1[\"moderation.rejected\"]\n  c2([\"media\"])\n  c3([\"notification\"])\n"+
			"  p0 --> t1\n  t1 --> c2\n  t1 --> c3\n```")
}

func TestTextOnThePageStaysText(t *testing.T) {
	t.Parallel()
	wantOnPage(t, awkward{},
		`&lt;script&gt;alert(1)&lt;/script&gt; \# \[link\](x)`, `| Consumers | қала\|x |`, `| A \| B |`, "the key a\\`b",
		`p0(["a#quot;]) --#gt; b"])`, "| `tree.children[]` |", "| `by_id{}.name` | string | yes |")
}
