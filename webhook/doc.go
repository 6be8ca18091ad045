// Package webhook sends events to a partner's HTTP endpoint and receives a
// partner's, signed as Standard Webhooks (standardwebhooks.com) specifies. The body
// is the event's document form: one flat JSON object with the envelope's fields and
// the payload's.
//
// Both directions go through an inbox.Consumer. [Forward] is a handler, so a
// delivery that fails is retried, holds back its own aggregate, becomes a dead letter
// and is replayed like any other event. [NewReceiver] feeds the Consumer's handlers,
// so a delivery that is repeated takes effect once; it needs no Kafka.
//
// A secret is "whsec_" followed by 24 to 64 random bytes in base64:
//
//	echo "whsec_$(openssl rand -base64 32)"
package webhook
