package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"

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

// brokerVariable returns the value of one of Kafka's variables, unless its flag was given.
func (a *app) brokerVariable(name string) string {
	f := a.broker
	given := map[string]string{
		"KAFKA_BROKERS": f.addresses, "KAFKA_TLS_CA": f.ca, "KAFKA_TLS_CERT": f.cert, "KAFKA_TLS_KEY": f.key,
		"KAFKA_SASL_MECHANISM": f.mechanism, "KAFKA_SASL_USERNAME": f.username, "KAFKA_SASL_PASSWORD": f.password,
		"KAFKA_OAUTH_TOKEN_FILE": f.tokenFile, "KAFKA_COMPRESSION": f.compression, "KAFKA_TIMEOUT": f.timeout,
	}
	if f.tls {
		given["KAFKA_TLS"] = "true"
	}
	return cmp.Or(given[name], a.getenv(name))
}

// brokerAddresses is empty when no broker was named.
func (a *app) brokerAddresses() []string { return kafkaclient.BrokersFromEnv(a.brokerVariable) }

// brokerConfig says how to reach Kafka, by the flags and then the environment.
func (a *app) brokerConfig() (kafkaclient.Config, error) {
	if len(a.brokerAddresses()) == 0 {
		return kafkaclient.Config{}, usagef("no Kafka: give --brokers or set KAFKA_BROKERS")
	}
	config, err := kafkaclient.ConfigFromEnv(a.brokerVariable)
	if err != nil {
		return config, usagef("%s", withFlags(err.Error()))
	}
	config.ClientID = "eventctl"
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

// publisherConfig says how to reach Kafka for sending.
func (a *app) publisherConfig(partitioner kafka.Partitioner) (kafka.Config, error) {
	c, err := a.brokerConfig()
	return kafka.Config{
		Brokers: c.Brokers, ClientID: c.ClientID, TLS: c.TLS, Partitioner: partitioner, Logger: slog.New(slog.DiscardHandler),
		SASL:       kafka.SASL{Mechanism: kafka.Mechanism(c.SASL.Mechanism), Username: c.SASL.Username, Password: c.SASL.Password},
		OAuthToken: c.OAuthToken, Compression: kafka.Compression(c.Compression), RequestTimeout: c.RequestTimeout, PublishTimeout: c.PublishTimeout,
	}, err
}

// publisher connects to Kafka for sending.
func (a *app) publisher(ctx context.Context, partitioner kafka.Partitioner) (*kafka.Broker, error) {
	config, err := a.publisherConfig(partitioner)
	if err != nil {
		return nil, err
	}
	broker, err := kafka.Connect(ctx, config)
	if err != nil {
		return nil, brokerError(err)
	}
	a.closers = append(a.closers, func() { _ = broker.Close() })
	return broker, nil
}

var kafkaVariable = regexp.MustCompile(`KAFKA_[A-Z_]+`)

// withFlags names each variable's flag beside it, since either may have been used.
func withFlags(text string) string {
	return kafkaVariable.ReplaceAllStringFunc(text, func(variable string) string {
		flag := strings.ToLower(strings.ReplaceAll(variable, "_", "-"))
		switch variable {
		case "KAFKA_OAUTH_TOKEN":
			return variable // it has no flag
		case "KAFKA_TIMEOUT":
		default:
			flag = strings.TrimPrefix(flag, "kafka-")
		}
		return fmt.Sprintf("--%s (%s)", flag, variable)
	})
}

// brokerError rewords a failure to connect, which names Go fields, for the command line.
func brokerError(err error) error {
	cause := strings.TrimPrefix(err.Error(), "kafka: ")
	text := withFlags(kafkaclient.NameVariables(cause))
	text = strings.ReplaceAll(text, "Config.ReplicationFactor", "the replication factor")
	if strings.HasPrefix(cause, "Config.") {
		return usagef("%s", text)
	}
	return fmt.Errorf("cannot connect to Kafka: %s", text)
}
