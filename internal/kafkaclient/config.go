package kafkaclient

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
	"github.com/xdg-go/scram"
)

// Config says how to reach a cluster. Its fields mean what those of
// kafka.Config do.
type Config struct {
	Brokers           []string
	ClientID          string
	TLS               *tls.Config
	SASL              SASL
	ReplicationFactor int
}

// SASL is a login. The zero value is none.
type SASL struct {
	Mechanism, Username, Password string
}

func (c Config) validate() error {
	if len(c.Brokers) == 0 {
		return errors.New("Config.Brokers is empty, want at least one host:port")
	}
	for i, addr := range c.Brokers {
		if !validAddress(addr) {
			// Not quoted: a URL pasted here may hold a password.
			return fmt.Errorf("Config.Brokers[%d] is not one host:port, such as localhost:9092", i)
		}
	}
	if len(c.ClientID) > 255 {
		return fmt.Errorf("Config.ClientID has %d bytes, want at most 255", len(c.ClientID))
	}
	if c.ReplicationFactor < 0 || c.ReplicationFactor > math.MaxInt16 {
		return fmt.Errorf("Config.ReplicationFactor is %d, want 1 to the number of brokers", c.ReplicationFactor)
	}
	return c.SASL.validate()
}

func validAddress(addr string) bool {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || host == "" {
		return false
	}
	for _, r := range host {
		if r <= ' ' || r == '@' || r == '/' || r == ',' {
			return false
		}
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

func (s SASL) validate() error {
	switch {
	case s == SASL{}:
		return nil
	case s.Mechanism != sarama.SASLTypePlaintext && s.Mechanism != sarama.SASLTypeSCRAMSHA256 && s.Mechanism != sarama.SASLTypeSCRAMSHA512:
		return errors.New("Config.SASL.Mechanism is not one of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512")
	case s.Username == "":
		return errors.New("Config.SASL.Username is empty")
	case s.Password == "":
		return errors.New("Config.SASL.Password is empty")
	}
	return nil
}

// sarama returns the configuration of one connection, which is already dialled.
func (c Config) sarama(conn net.Conn) *sarama.Config {
	conf := sarama.NewConfig()
	conf.Version = sarama.V2_8_0_0
	conf.ClientID = c.ClientID
	conf.MetricRegistry = noMetrics{conf.MetricRegistry}
	conf.Net.Proxy.Enable, conf.Net.Proxy.Dialer = true, dialled{conn}
	// Each request's own, shorter deadline closes the connection first.
	conf.Net.ReadTimeout, conf.Net.WriteTimeout = longestRequest, longestRequest
	conf.Net.TLS.Enable, conf.Net.TLS.Config = c.TLS != nil, c.TLS
	if c.SASL != (SASL{}) {
		conf.Net.SASL.Enable = true
		conf.Net.SASL.Mechanism = sarama.SASLMechanism(c.SASL.Mechanism)
		conf.Net.SASL.User, conf.Net.SASL.Password = c.SASL.Username, c.SASL.Password
		conf.Net.SASL.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
			if c.SASL.Mechanism == sarama.SASLTypeSCRAMSHA256 {
				return &scramClient{hash: scram.SHA256}
			}
			return &scramClient{hash: scram.SHA512}
		}
	}
	return conf
}

type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin skips SASLprep, as Kafka does; its errors would also quote the password.
func (s *scramClient) Begin(username, password, authzID string) error {
	client, err := s.hash.NewClientUnprepped(username, password, authzID)
	if err != nil {
		return err
	}
	s.ClientConversation = client.NewConversation()
	return nil
}

// noMetrics turns off sarama's own metrics, which nobody could read, and which
// cost time on every request and a goroutine that never ends.
type noMetrics struct{ metrics.Registry }

func (n noMetrics) GetOrRegister(name string, constructor any) any {
	switch constructor.(type) {
	case func() metrics.Meter:
		return metrics.NilMeter{}
	case func() metrics.Histogram:
		return metrics.NilHistogram{}
	}
	return n.Registry.GetOrRegister(name, constructor)
}
