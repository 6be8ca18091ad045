package contract

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/topics"
)

// historical are the topics that predate the naming rule. The list never grows.
var historical = []string{
	topics.UserRegistered, topics.UserUpdated, topics.UserBanned, topics.UserUnbanned, topics.UserLevelChanged,
	topics.UserPushTokenCreated, topics.UserPushTokenUpdated, topics.UserPushTokenDeleted,
	topics.ReviewCreated, topics.ReviewUpdated, topics.ReviewDeleted, topics.ReviewReplied,
	topics.PhotoUploaded, topics.PhotoDeleted, topics.PhotoTagged, topics.MediaProcessing,
	topics.ModerationApproved, topics.ModerationRejected, topics.LTANSEvents,
}

func (c Contract) checkTopicNames() error {
	var problems []error
	for _, topic := range c.Catalog.Topics() {
		if slices.Contains(historical, topic.Name) || slices.Contains(c.ExemptTopics, topic.Name) {
			continue
		}
		if err := checkTopicName(topic.Name); err != nil {
			problems = append(problems, fmt.Errorf(
				"%w: rename it or, if it predates the naming rule or is judged wrongly, add it to the contract's ExemptTopics", err))
		}
	}
	return errors.Join(problems...)
}

func checkTopicName(name string) error {
	if strings.HasSuffix(name, "_test") || strings.HasSuffix(name, "-local") {
		return fmt.Errorf("topic name %q is that of a test topic, which belongs in no catalog", name)
	}
	if err := topics.ValidateNew(name); err != nil {
		return err
	}
	parts := strings.Split(name, ".")
	entity, action := words(parts[2]), words(parts[3])
	if looksPlural(entity[len(entity)-1]) {
		return fmt.Errorf("topic name %q has the entity %q, want the singular", name, parts[2])
	}
	if !slices.ContainsFunc(action, looksPast) {
		return fmt.Errorf("topic name %q has the action %q, want the past tense", name, parts[3])
	}
	return nil
}

func words(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == '_' || r == '-' })
}

func looksPlural(word string) bool {
	singular := []string{"ss", "us", "is", "alias", "canvas", "gas", "news", "series", "sms", "gps", "dns"}
	return strings.HasSuffix(word, "s") && !slices.ContainsFunc(singular, func(end string) bool { return strings.HasSuffix(word, end) })
}

var irregular = strings.Fields(`began begun bid bought bound broke broken brought built cast caught chose chosen cut done
	drawn drew forgot forgotten found froze frozen gave given gone grew grown held hid hidden hit kept laid left lent lost
	made met paid put quit ran read run said seen sent set shown shut sold spent split stole stolen struck stuck taken
	thrown told took went woke woken won written wrote`)

func looksPast(word string) bool {
	return strings.HasSuffix(word, "ed") || slices.ContainsFunc([]string{"", "re", "un", "over", "with"}, func(prefix string) bool {
		stem, ok := strings.CutPrefix(word, prefix)
		return ok && slices.Contains(irregular, stem)
	})
}
