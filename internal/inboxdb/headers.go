package inboxdb

import (
	"encoding/binary"
	"slices"

	"github.com/kazmaps/eventkit/envelope"
)

// This file has the form of the column record_headers. Headers may hold any bytes, so JSON would not
// do, and one statement could not take an array for each of many events. They are most of a usual
// event's row, and so of its WAL.
//
// Names and values follow each other in turn. The first byte of each says how it is written.
const (
	// Below shortText, it is the first of the four bytes of the text's length. The text follows.
	// From shortText on, it is that plus the length. The text follows.
	shortText = 0x80
	// From usualName on, it is that plus an index of usualNames.
	usualName = 0xe0
)

// usualNames are stored by their index, so they can only be added to, and up to 32.
var usualNames = []string{
	envelope.HeaderEventID, envelope.HeaderEventType, envelope.HeaderSchemaVersion, envelope.HeaderSchemaVersions,
	envelope.HeaderSource, envelope.HeaderAggregateID, envelope.HeaderCorrelationID, envelope.HeaderCausationID,
	envelope.HeaderIdempotencyKey, envelope.HeaderOccurredAt, envelope.HeaderPublishedAt, envelope.HeaderTraceParent,
	envelope.HeaderTraceState, envelope.HeaderBaggage, envelope.HeaderPosition, envelope.HeaderAfter, envelope.HeaderWatermillID,
}

// joinHeaders returns the column.
func joinHeaders(headers map[string]string) []byte {
	joined := make([]byte, 0, 32*len(headers))
	for name, value := range headers {
		if index := slices.Index(usualNames, name); index >= 0 {
			joined = append(joined, byte(usualName+index)) //nolint:gosec // there are at most 32
		} else {
			joined = appendText(joined, name)
		}
		joined = appendText(joined, value)
	}
	return joined
}

//nolint:gosec // a short text's length is checked, and Postgres holds 1 GB at most
func appendText(joined []byte, text string) []byte {
	if len(text) < usualName-shortText {
		return append(append(joined, byte(shortText+len(text))), text...)
	}
	return append(binary.BigEndian.AppendUint32(joined, uint32(len(text))), text...)
}

// splitHeaders reads the column, as far as it is whole.
func splitHeaders(joined []byte) map[string]string {
	headers := make(map[string]string, 12)
	for rest := string(joined); ; {
		name, afterName, _ := cutText(rest)
		value, afterValue, whole := cutText(afterName)
		if !whole {
			return headers
		}
		headers[name], rest = value, afterValue
	}
}

// cutText returns the name or value that joined begins with, and what follows that.
func cutText(joined string) (text, rest string, whole bool) {
	var size int
	switch {
	case joined == "":
		return "", "", false
	case joined[0] >= usualName && int(joined[0]-usualName) < len(usualNames):
		return usualNames[joined[0]-usualName], joined[1:], true
	case joined[0] >= shortText && joined[0] < usualName:
		size, rest = int(joined[0]-shortText), joined[1:]
	case joined[0] < shortText && len(joined) >= 4:
		size, rest = int(binary.BigEndian.Uint32([]byte(joined[:4]))), joined[4:]
	default:
		return "", "", false
	}
	if size > len(rest) {
		return "", "", false
	}
	return rest[:size], rest[size:], true
}
