// Package dialect reads records as other stacks write them: Spring, CloudEvents, Kafka Connect,
// the schema registries and Debezium. Whatever routes, decodes or shows a record reads it here.
//
// A record is translated into eventkit's own form, which envelope.Read and payload.Decode then
// read. What is known of each stack is in the tables of this file.
package dialect

import "github.com/kazmaps/eventkit/envelope"

// headerAliases are the CloudEvents attributes that stand in for a header that the record
// lacks. Its id needs none: envelope.Read knows ce_source with ce_id.
var headerAliases = []struct{ header, attribute string }{
	{envelope.HeaderEventType, "type"},
	{envelope.HeaderSource, "source"},
	{envelope.HeaderOccurredAt, "time"},
	{envelope.HeaderTraceParent, "traceparent"},
	{envelope.HeaderTraceState, "tracestate"},
	{envelope.HeaderCorrelationID, "correlationid"},
	{envelope.HeaderCausationID, "causationid"},
}

const framedByRegistry = "framed by a schema registry around something that is not JSON, such as Avro or Protobuf"

// frames are what a value can begin with in place of JSON.
var frames = []struct {
	magic string
	// sizes are the lengths of the frame after which JSON may follow.
	sizes []int
	// otherwise is what the value is if none does.
	otherwise string
}{
	{"\x00", []int{5, 9}, framedByRegistry}, // Confluent's and Apicurio's, with a schema's number
	{"\x01", []int{17}, framedByRegistry},   // Confluent's, with a schema's GUID
	{"\x03\x00", []int{18}, "framed by AWS Glue's schema registry around something that is not JSON, such as Avro or Protobuf"},
	{"\x03\x05", nil, "compressed by the serializer of AWS Glue's schema registry"},
	{"\x1f\x8b", nil, "compressed with gzip, which is for the Kafka producer to do"},
	{"\xac\xed", nil, "a serialized Java object"},
	{"\xc3\x01", nil, "an Avro object"},
	{"Obj\x01", nil, "an Avro file"},
}

// wrapper is a JSON object that holds the payload beside its own metadata.
type wrapper struct {
	name string
	// marks are the members by which it is known. If exact, it has no others.
	marks []string
	exact bool
	// content lists the members that may hold the payload. open returns that, or says why it cannot.
	content []string
	open    func(object) ([]byte, error)
}

var connect = wrapper{
	name: "in Kafka Connect's envelope", marks: []string{"schema", "payload"}, exact: true,
	content: []string{"payload"}, open: openConnect,
}

var cloudEvent = wrapper{
	name: "a structured CloudEvent", marks: []string{"specversion", "id", "source", "type"},
	content: []string{"data", "data_base64"}, open: openCloudEvent,
}

// wrappers are opened in this order, since Kafka Connect can wrap either of the others.
var wrappers = []wrapper{
	connect,
	cloudEvent,
	{name: "a Debezium change event", marks: []string{"op", "source", "before", "after"}, content: []string{"before", "after"}, open: refuseChange},
}
