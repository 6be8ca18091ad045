package outboxdb

import (
	"encoding/binary"
	"errors"
)

var errDamagedHeaders = errors.New("the row's headers column is damaged")

// EncodeHeaders returns the headers column of an outbox row: names and values in
// turn, each after its length as an unsigned varint.
func EncodeHeaders(headers map[string]string) []byte {
	size := 0
	for name, value := range headers {
		size += len(name) + len(value) + 4
	}
	column := make([]byte, 0, size)
	for name, value := range headers {
		column = append(binary.AppendUvarint(column, uint64(len(name))), name...)
		column = append(binary.AppendUvarint(column, uint64(len(value))), value...)
	}
	return column
}

// DecodeHeaders adds the headers of a column to into. They share its memory.
func DecodeHeaders(column string, into map[string]string) error {
	for column != "" {
		name, rest, ok := cutField(column)
		if !ok {
			return errDamagedHeaders
		}
		into[name], column, ok = cutField(rest)
		if !ok {
			return errDamagedHeaders
		}
	}
	return nil
}

func cutField(s string) (field, rest string, ok bool) {
	length, n := binary.Uvarint([]byte(s[:min(len(s), binary.MaxVarintLen32)]))
	if n <= 0 || length > uint64(len(s[n:])) {
		return "", "", false
	}
	return s[n:][:length], s[n:][length:], true
}
