package kafkaclient

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/topics"
)

const (
	defaultPartitions = 6
	// defaultMessageBytes is Kafka's default limit for a batch.
	defaultMessageBytes = 1048588
	// deadLetterRoom is what a dead letter's extra headers may add to its record.
	deadLetterRoom = 64 << 10
)

// Setting names what a Change is about.
type Setting string

// The settings that Plan compares. The last three are Kafka's topic configs.
const (
	Existence    Setting = "topic"
	Partitions   Setting = "partitions"
	Replication  Setting = "replication"
	Retention    Setting = "retention.ms"
	MessageBytes Setting = "max.message.bytes"
	MinInSync    Setting = "min.insync.replicas"
)

// Permits allows the changes that Apply otherwise holds back.
type Permits struct {
	// ShortenRetention lets records be deleted sooner than they would have been.
	ShortenRetention bool
	// AddPartitions moves keys to other partitions.
	AddPartitions bool
}

// Change is one difference between the wanted topics and the cluster.
type Change struct {
	Topic   string  `json:"topic"`
	Setting Setting `json:"setting"`
	Have    int64   `json:"have"`
	Want    int64   `json:"want"`
	// Held says why Apply leaves the difference alone. It is empty if Apply mends it.
	Held string `json:"held,omitempty"`

	target target
}

// String describes the change in one line.
func (c Change) String() string {
	var line string
	switch c.Setting {
	case Existence:
		line = fmt.Sprintf("%s: create with %d partitions, replication %d, retention %s",
			c.Topic, c.target.partitions, c.target.replicas, retentionText(c.target.retention))
	case Retention:
		line = fmt.Sprintf("%s: retention %s -> %s", c.Topic, retentionText(c.Have), retentionText(c.Want))
	default:
		line = fmt.Sprintf("%s: %s %d -> %d", c.Topic, c.Setting, c.Have, c.Want)
	}
	if c.Held != "" {
		line += " (" + c.Held + ")"
	}
	return line
}

func retentionText(millis int64) string {
	const day = 24 * 60 * 60 * 1000
	switch {
	case millis < 0:
		return "unlimited"
	case millis%day == 0 || millis > 36500*day:
		return strconv.FormatInt(millis/day, 10) + "d"
	}
	return (time.Duration(millis) * time.Millisecond).String()
}

// target is a topic as it should be, with the defaults filled in.
type target struct {
	name                            string
	source                          string // for a dead-letter topic, whose it is
	partitions, replicas, retention int64
	messageBytes                    int64 // 0: the broker's default
}

// actual is a topic as it is.
type actual struct {
	partitions []kmsg.MetadataResponseTopicPartition
	configs    map[Setting]int64
}

func (a actual) replicas() int64 {
	return int64(len(slices.MinFunc(a.partitions, func(p, q kmsg.MetadataResponseTopicPartition) int { return len(p.Replicas) - len(q.Replicas) }).Replicas))
}

// minInSync lets one broker of three fail without stopping or losing writes.
func minInSync(replicas int64) int64 { return min(2, max(1, replicas-1)) }

// targets checks wanted and adds each topic's dead-letter topic after it.
// Replication that wanted leaves open stays 0.
func targets(wanted []topics.Topic) ([]target, error) {
	var all []target
	seen := map[string]target{}
	for _, w := range wanted {
		if err := validateTopic(w); err != nil {
			return nil, err
		}
		t := target{
			name: w.Name, replicas: int64(w.ReplicationFactor),
			partitions: int64(cmp.Or(w.Partitions, defaultPartitions)),
			retention:  cmp.Or(w.Retention, topics.Regular).Milliseconds(),
		}
		dead := target{name: topics.DLQ(w.Name), source: w.Name, partitions: t.partitions, replicas: t.replicas, retention: topics.DeadLetters.Milliseconds()}
		pair := []target{t, dead}
		if topics.IsDLQ(w.Name) {
			dead.name, dead.source = w.Name, strings.TrimSuffix(w.Name, topics.DLQ(""))
			dead.retention = cmp.Or(w.Retention, topics.DeadLetters).Milliseconds()
			pair = []target{dead}
		}
		for _, t := range pair {
			alike := strings.ReplaceAll(t.name, "_", ".")
			switch earlier, repeated := seen[alike]; {
			case !repeated:
				seen[alike] = t
				all = append(all, t)
			case earlier.name != t.name:
				return nil, fmt.Errorf("topics %q and %q cannot coexist: they differ only in '.' against '_'", earlier.name, t.name)
			case earlier != t:
				return nil, fmt.Errorf("topic %q is listed twice with different settings", t.name)
			}
		}
	}
	return all, nil
}

func validateTopic(t topics.Topic) error {
	if err := topics.Validate(t.Name); err != nil {
		return err
	}
	switch {
	case t.Partitions < 0 || t.Partitions > math.MaxInt32:
		return fmt.Errorf("topic %q: Partitions is %d, want 1 or more", t.Name, t.Partitions)
	case t.Retention != 0 && t.Retention < time.Millisecond:
		return fmt.Errorf("topic %q: Retention is %s, want at least 1ms", t.Name, t.Retention)
	case t.ReplicationFactor < 0 || t.ReplicationFactor > math.MaxInt16:
		return fmt.Errorf("topic %q: ReplicationFactor is %d, want 1 to the number of brokers", t.Name, t.ReplicationFactor)
	}
	return nil
}

// diff lists the changes that turn existing into wanted, in the order to make them.
func diff(wanted []target, existing map[string]actual, brokers int, permits Permits) []Change {
	var changes []Change
	for _, t := range wanted {
		if t.source != "" {
			t.messageBytes = min(math.MaxInt32, max(defaultMessageBytes, existing[t.source].configs[MessageBytes])+deadLetterRoom)
		}
		add := func(setting Setting, have, want int64, held string) {
			changes = append(changes, Change{Topic: t.name, Setting: setting, Have: have, Want: want, Held: held, target: t})
		}
		a, exists := existing[t.name]
		if !exists {
			add(Existence, 0, 1, "")
			continue
		}
		if have, known := a.configs[Retention]; known && have != t.retention {
			shorter := have < 0 || have > t.retention
			add(Retention, have, t.retention, heldIf(shorter && !permits.ShortenRetention, "shortening retention deletes records"))
		}
		if have, known := a.configs[MessageBytes]; known && have < t.messageBytes {
			add(MessageBytes, have, t.messageBytes, "")
		}
		if have := int64(len(a.partitions)); have < t.partitions && t.source == "" {
			add(Partitions, have, t.partitions, heldIf(!permits.AddPartitions, "adding partitions moves keys"))
		}
		replicas := a.replicas()
		if replicas < t.replicas {
			held := heldIf(int64(brokers) < t.replicas, fmt.Sprintf("live brokers: %d", brokers))
			add(Replication, replicas, t.replicas, held)
			if held == "" {
				replicas = t.replicas
			}
		}
		if have, known := a.configs[MinInSync]; known && have < minInSync(replicas) {
			add(MinInSync, have, minInSync(replicas), "")
		}
	}
	return changes
}

func heldIf(condition bool, reason string) string {
	if condition {
		return reason
	}
	return ""
}
