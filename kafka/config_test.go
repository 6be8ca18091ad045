package kafka_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/kafka"
)

const password = "hunter2-secret"

func TestBadConfigNamesTheField(t *testing.T) {
	t.Parallel()
	cluster, _ := fake(t, kafka.Config{})
	good := cluster.ListenAddrs()
	for _, c := range []struct {
		field  string
		config kafka.Config
	}{
		{"Config.Brokers", kafka.Config{}},
		{"Config.Brokers[1]", kafka.Config{Brokers: []string{good[0], "127.0.0.1"}}},
		{"Config.Brokers[0]", kafka.Config{Brokers: []string{good[0] + "," + good[0]}}},
		{"Config.Brokers[0]", kafka.Config{Brokers: []string{"kafka://me:" + password + "@" + good[0]}}},
		{"Config.ClientID", kafka.Config{Brokers: good, ClientID: strings.Repeat("x", 256)}},
		{"Config.Partitioner", kafka.Config{Brokers: good, Partitioner: "crc"}},
		{"Config.ReplicationFactor", kafka.Config{Brokers: good, ReplicationFactor: -1}},
		{"Config.PublishTimeout", kafka.Config{Brokers: good, PublishTimeout: 30}},
		{"Config.SessionTimeout", kafka.Config{Brokers: good, SessionTimeout: -time.Second}},
		{"Config.RequestTimeout", kafka.Config{Brokers: good, RequestTimeout: 30}},
		{"Config.RebalanceTimeout", kafka.Config{Brokers: good, RebalanceTimeout: time.Hour}},
		{"Config.Compression", kafka.Config{Brokers: good, Compression: "zip"}},
		{"Config.OAuthToken", kafka.Config{Brokers: good, OAuthToken: bearer(time.Hour), SASL: kafka.SASL{Password: password}}},
		{"Config.SASL.Mechanism", kafka.Config{Brokers: good, SASL: kafka.SASL{Username: "me", Password: password}}},
		{"Config.SASL.Username", kafka.Config{Brokers: good, SASL: kafka.SASL{Mechanism: kafka.Plain, Password: password}}},
		{"Config.SASL.Password", kafka.Config{Brokers: good, SASL: kafka.SASL{Mechanism: kafka.Plain, Username: "me"}}},
	} {
		_, err := kafka.Connect(t.Context(), c.config)
		if err == nil || !strings.Contains(err.Error(), c.field+" ") || strings.Contains(err.Error(), password) {
			t.Errorf("got %v, want an error about %s without the password", err, c.field)
		}
	}
}

func TestPrintedLoginHidesThePassword(t *testing.T) {
	t.Parallel()
	config := kafka.Config{SASL: kafka.SASL{Mechanism: kafka.Plain, Username: "review", Password: password}}
	encoded, err := json.Marshal(config.SASL)
	check(t, err)
	for _, text := range []string{fmt.Sprintf("%v", config), fmt.Sprintf("%+v", config), fmt.Sprintf("%#v", config), string(encoded)} {
		if strings.Contains(text, password) || !strings.Contains(text, "review") {
			t.Errorf("printed as %s", text)
		}
	}
}

func TestConnectSkipsDeadBrokersAndNamesTheLast(t *testing.T) {
	t.Parallel()
	proxy, _ := behindProxy(t, kafka.Config{})
	alive, _ := fake(t, kafka.Config{})
	proxy.Refuse()
	connect(t, kafka.Config{Brokers: append([]string{proxy.Addr()}, alive.ListenAddrs()...)})
	if _, err := kafka.Connect(t.Context(), kafka.Config{Brokers: []string{proxy.Addr()}}); err == nil || !strings.Contains(err.Error(), proxy.Addr()) {
		t.Errorf("got %v, want an error with the address", err)
	}
	proxy.Restore()
	proxy.Silence()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := kafka.Connect(ctx, kafka.Config{Brokers: []string{proxy.Addr()}}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func TestTLSAndEachMechanismOnApacheKafka(t *testing.T) {
	t.Parallel()
	server := private(t, launch.KafkaConfig{User: "review", Password: password})
	secure := kafka.Config{Brokers: server.SecureBrokers, TLS: server.TLS, RequestTimeout: testenv.Patience}
	refused := func(config kafka.Config, hint, secret string) {
		t.Helper()
		if _, err := kafka.Connect(t.Context(), config); err == nil || !strings.Contains(err.Error(), hint) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want an error about %s without the secret", err, hint)
		}
	}
	for _, mechanism := range []kafka.Mechanism{kafka.Plain, kafka.SCRAMSHA256, kafka.SCRAMSHA512} {
		config := secure
		config.SASL = kafka.SASL{Mechanism: mechanism, Username: "review", Password: password}
		broker := connect(t, config)
		topic := newTopic(t, broker, 1)
		check(t, broker.Publish(topic, keyed("k", string(mechanism))))
		expect(t, read(t, broker, topic), string(mechanism))
		check(t, broker.Close())

		config.SASL.Password += "-wrong"
		refused(config, "Config.SASL", password)
	}
	config := secure
	config.SASL = kafka.SASL{Mechanism: kafka.Plain, Username: "review", Password: password}
	config.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	refused(config, "certificate", password)
	config.TLS = nil
	refused(config, "TLS", password)

	config = secure
	config.OAuthToken = bearer(time.Hour)
	broker := connect(t, config)
	topic := newTopic(t, broker, 1)
	check(t, broker.Publish(topic, keyed("k", "bearer")))
	expect(t, read(t, broker, topic), "bearer")

	for name, failing := range map[string]func(*kafka.Config, func() error){
		"OAuthToken": func(c *kafka.Config, fail func() error) {
			c.OAuthToken = func(context.Context) (string, error) {
				return launch.BearerToken("review", time.Now().Add(time.Hour)), fail()
			}
		},
		"TLS": func(c *kafka.Config, fail func() error) {
			c.TLS = c.TLS.Clone()
			c.TLS.VerifyConnection = func(tls.ConnectionState) error { return fail() }
		},
	} {
		t.Run("a member rejoins after a cancelled callback of "+name, func(t *testing.T) {
			// A member connects for its metadata, and then for its group. Each gets its turn to fail.
			for turn := range int32(3) {
				var left atomic.Int32
				config := config
				failing(&config, func() error {
					if left.Add(-1) == 0 {
						return fmt.Errorf("asking the issuer: %w", context.Canceled)
					}
					return nil
				})
				reader := connect(t, config)
				left.Store(turn + 1)
				follow(t, reader, testenv.Name(t, "group"), topic).expect("bearer")
			}
		})
	}

	expired := launch.BearerToken("review", time.Now().Add(-time.Hour))
	config.OAuthToken = func(context.Context) (string, error) { return expired, nil }
	refused(config, "Config.OAuthToken was refused", expired)
	config.OAuthToken = func(context.Context) (string, error) { return "", errors.New("the issuer is down") }
	refused(config, "Config.OAuthToken: the issuer is down", expired)
}

func bearer(life time.Duration) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return launch.BearerToken("review", time.Now().Add(life)), nil }
}

func TestRefusedSessionTimeoutIsReported(t *testing.T) {
	t.Parallel()
	_, broker := fake(t, kafka.Config{SessionTimeout: time.Second}, kfake.SeedTopics(1, "t"))
	subscriber := join(t, broker, "g")
	subscribe(t.Context(), t, subscriber, "t")
	testenv.Eventually(t, "a report", func() bool {
		return strings.Contains(fmt.Sprint(health(t.Context(), subscriber)), "Config.SessionTimeout")
	})
}

func TestClosedBrokerRefusesWork(t *testing.T) {
	t.Parallel()
	_, broker := fake(t, kafka.Config{}, kfake.SeedTopics(1, "t"))
	subscriber := join(t, broker, "g")
	messages := subscribe(t.Context(), t, subscriber, "t")
	check(t, broker.Close())
	if _, open := <-messages; open {
		t.Error("the subscription is open")
	}
	_, subscribing := subscriber.Subscribe(t.Context(), "t")
	_, joining := broker.Subscriber("g")
	_, asking := broker.EndOffsets(t.Context(), []string{"t"})
	for _, err := range []error{subscribing, joining, asking, broker.Publish("t", keyed("k", "1"))} {
		if err == nil || !strings.Contains(err.Error(), "closed") {
			t.Errorf("got %v, want closed", err)
		}
	}
}
