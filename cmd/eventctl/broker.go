package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/kafka"
)

type brokerFlags struct {
	addresses                       string
	tls                             bool
	ca, cert, key                   string
	mechanism, username, password   string
	tokenFile, compression, timeout string
}

func (f *brokerFlags) register(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&f.addresses, "brokers", "", "Kafka `host:port`,... (KAFKA_BROKERS)")
	flags.BoolVar(&f.tls, "tls", false, "reach Kafka over TLS (KAFKA_TLS)")
	flags.StringVar(&f.ca, "tls-ca", "", "PEM `file` of authorities to trust; implies --tls (KAFKA_TLS_CA)")
	flags.StringVar(&f.cert, "tls-cert", "", "PEM `file` of a client certificate (KAFKA_TLS_CERT)")
	flags.StringVar(&f.key, "tls-key", "", "PEM `file` of its key (KAFKA_TLS_KEY)")
	flags.StringVar(&f.mechanism, "sasl-mechanism", "", "`name`: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 (KAFKA_SASL_MECHANISM)")
	flags.StringVar(&f.username, "sasl-username", "", "Kafka `login` (KAFKA_SASL_USERNAME)")
	flags.StringVar(&f.password, "sasl-password", "", "its `password`; ps shows flags, so prefer KAFKA_SASL_PASSWORD")
	flags.StringVar(&f.tokenFile, "oauth-token-file", "", "`file` with a token for SASL OAUTHBEARER (KAFKA_OAUTH_TOKEN_FILE, or the token in KAFKA_OAUTH_TOKEN)")
	flags.StringVar(&f.compression, "compression", "", "`codec` of what is published: gzip, snappy, lz4 or zstd (KAFKA_COMPRESSION)")
	flags.StringVar(&f.timeout, "kafka-timeout", "", "`duration` that a broker may take to answer, default 10s (KAFKA_TIMEOUT)")
}

// brokerAddresses is empty when no broker was named.
func (a *app) brokerAddresses() []string {
	list := cmp.Or(a.broker.addresses, a.getenv("KAFKA_BROKERS"))
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// brokerConfig says how to reach Kafka, by the flags and then the environment.
func (a *app) brokerConfig() (kafkaclient.Config, error) {
	f := a.broker
	config := kafkaclient.Config{Brokers: a.brokerAddresses(), ClientID: "eventctl", SASL: kafkaclient.SASL{
		Mechanism: strings.ToUpper(cmp.Or(f.mechanism, a.getenv("KAFKA_SASL_MECHANISM"))),
		Username:  cmp.Or(f.username, a.getenv("KAFKA_SASL_USERNAME")),
		Password:  cmp.Or(f.password, a.getenv("KAFKA_SASL_PASSWORD")),
	}}
	if len(config.Brokers) == 0 {
		return config, usagef("no Kafka: give --brokers or set KAFKA_BROKERS")
	}
	config.OAuthToken = a.brokerToken()
	config.Compression = strings.ToLower(cmp.Or(f.compression, a.getenv("KAFKA_COMPRESSION")))
	timeout := cmp.Or(f.timeout, a.getenv("KAFKA_TIMEOUT"), "10s")
	var err error
	if config.RequestTimeout, err = time.ParseDuration(timeout); err != nil {
		return config, usagef("--kafka-timeout is %q, want a duration such as 30s", timeout)
	}
	config.PublishTimeout = max(30*time.Second, 3*config.RequestTimeout)
	config.TLS, err = a.brokerTLS()
	return config, err
}

// brokerToken reads its file for each connection, so that a console outlives one token.
func (a *app) brokerToken() func(context.Context) (string, error) {
	if file := cmp.Or(a.broker.tokenFile, a.getenv("KAFKA_OAUTH_TOKEN_FILE")); file != "" {
		return func(context.Context) (string, error) {
			token, err := os.ReadFile(file) //nolint:gosec // the operator names the file
			return strings.TrimSpace(string(token)), err
		}
	}
	if token := a.getenv("KAFKA_OAUTH_TOKEN"); token != "" {
		return func(context.Context) (string, error) { return token, nil }
	}
	return nil
}

func (a *app) brokerTLS() (*tls.Config, error) {
	f := a.broker
	ca, cert, key := cmp.Or(f.ca, a.getenv("KAFKA_TLS_CA")), cmp.Or(f.cert, a.getenv("KAFKA_TLS_CERT")), cmp.Or(f.key, a.getenv("KAFKA_TLS_KEY"))
	wanted, err := strconv.ParseBool(cmp.Or(a.getenv("KAFKA_TLS"), "false"))
	if err != nil {
		return nil, usagef("KAFKA_TLS is %q, want true or false", a.getenv("KAFKA_TLS"))
	}
	if !f.tls && !wanted && ca+cert+key == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		pem, err := os.ReadFile(ca) //nolint:gosec // the operator names the file
		if err != nil {
			return nil, usagef("--tls-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, usagef("--tls-ca: %s has no PEM certificate", ca)
		}
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, usagef("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// cluster connects to Kafka.
func (a *app) cluster(ctx context.Context) (*kafkaclient.Client, error) {
	config, err := a.brokerConfig()
	if err != nil {
		return nil, err
	}
	return a.connectCluster(ctx, config)
}

// connectCluster is cluster for a command that adds to the configuration.
func (a *app) connectCluster(ctx context.Context, config kafkaclient.Config) (*kafkaclient.Client, error) {
	client, err := kafkaclient.Connect(ctx, config)
	if err != nil {
		return nil, brokerError(err)
	}
	a.closers = append(a.closers, client.Close)
	return client, nil
}

// optionalBroker is nil when no broker was named.
func (a *app) optionalBroker(ctx context.Context) (admin.Broker, error) {
	if len(a.brokerAddresses()) == 0 {
		return nil, nil
	}
	client, err := a.cluster(ctx)
	if err != nil {
		return nil, err
	}
	return client, nil
}

// publisher connects to Kafka for sending.
func (a *app) publisher(ctx context.Context, partitioner kafka.Partitioner) (*kafka.Broker, error) {
	c, err := a.brokerConfig()
	if err != nil {
		return nil, err
	}
	broker, err := kafka.Connect(ctx, kafka.Config{
		Brokers: c.Brokers, ClientID: c.ClientID, TLS: c.TLS, Partitioner: partitioner, Logger: slog.New(slog.DiscardHandler),
		SASL:       kafka.SASL{Mechanism: kafka.Mechanism(c.SASL.Mechanism), Username: c.SASL.Username, Password: c.SASL.Password},
		OAuthToken: c.OAuthToken, Compression: kafka.Compression(c.Compression), RequestTimeout: c.RequestTimeout, PublishTimeout: c.PublishTimeout,
	})
	if err != nil {
		return nil, brokerError(err)
	}
	a.closers = append(a.closers, func() { _ = broker.Close() })
	return broker, nil
}

var fieldsAsFlags = strings.NewReplacer("Config.Brokers", "--brokers", "Config.SASL.Mechanism", "--sasl-mechanism",
	"Config.SASL.Username", "--sasl-username", "Config.SASL.Password", "--sasl-password", "Config.SASL", "--sasl-username",
	"Config.OAuthToken", "--oauth-token-file", "Config.Compression", "--compression", "Config.RequestTimeout", "--kafka-timeout",
	"Config.TLS", "--tls", "Config.ReplicationFactor", "the replication factor")

// brokerError rewords a failure to connect, which names Go fields, for the command line.
func brokerError(err error) error {
	cause := strings.TrimPrefix(err.Error(), "kafka: ")
	text := fieldsAsFlags.Replace(cause)
	if strings.HasPrefix(cause, "Config.") {
		return usagef("%s", text)
	}
	return fmt.Errorf("cannot connect to Kafka: %s", text)
}
