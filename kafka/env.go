package kafka

import (
	"context"
	"fmt"
	"os"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
)

// ConfigFromEnv reads the variables that eventctl reads. Its error names the one that is
// missing or wrong.
//
//	KAFKA_BROKERS           host:port, separated by commas; required
//	KAFKA_TLS               true turns TLS on, as any of the next three does
//	KAFKA_TLS_CA            a PEM file of authorities to trust, in place of the system's
//	KAFKA_TLS_CERT          a PEM file with a client certificate
//	KAFKA_TLS_KEY           a PEM file with its key
//	KAFKA_SASL_MECHANISM    PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512
//	KAFKA_SASL_USERNAME     the login
//	KAFKA_SASL_PASSWORD     its password
//	KAFKA_OAUTH_TOKEN_FILE  a file with a token for OAUTHBEARER, read for each connection
//	KAFKA_OAUTH_TOKEN       the token itself
//	KAFKA_COMPRESSION       gzip, snappy, lz4 or zstd
//	KAFKA_TIMEOUT           Config.RequestTimeout, such as 30s
func ConfigFromEnv() (Config, error) {
	c, err := kafkaclient.ConfigFromEnv(os.Getenv)
	if err != nil {
		return Config{}, named(err)
	}
	// A service does not wait for Kafka, so a wrong path would otherwise pass for an outage.
	if c.OAuthToken != nil {
		if _, err := c.OAuthToken(context.Background()); err != nil {
			return Config{}, named(fmt.Errorf("KAFKA_OAUTH_TOKEN_FILE: %w", err))
		}
	}
	return Config{
		Brokers: c.Brokers, TLS: c.TLS, OAuthToken: c.OAuthToken,
		SASL:        SASL{Mechanism: Mechanism(c.SASL.Mechanism), Username: c.SASL.Username, Password: c.SASL.Password},
		Compression: Compression(c.Compression), RequestTimeout: c.RequestTimeout, PublishTimeout: c.PublishTimeout,
	}, nil
}
