package kafkaclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// SASL is a login with a password. The zero value is none.
type SASL struct {
	Mechanism, Username, Password string
}

var errNoToken = errors.New("getting a token from Config.OAuthToken")

func (c Config) checkLogin() error {
	switch {
	case c.SASL == SASL{}:
		return nil
	case c.OAuthToken != nil:
		return errors.New("Config.OAuthToken and Config.SASL are both set, want one of them")
	case c.login() == nil:
		return errors.New("Config.SASL.Mechanism is not one of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512")
	case c.SASL.Username == "":
		return errors.New("Config.SASL.Username is empty")
	case c.SASL.Password == "":
		return errors.New("Config.SASL.Password is empty")
	}
	return nil
}

func (c Config) login() []sasl.Mechanism {
	switch s := c.SASL; {
	case c.OAuthToken != nil:
		return []sasl.Mechanism{oauth.Oauth(c.bearer)}
	case s.Mechanism == "PLAIN":
		return []sasl.Mechanism{plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism()}
	case s.Mechanism == "SCRAM-SHA-256":
		return []sasl.Mechanism{scram.Auth{User: s.Username, Pass: s.Password}.AsSha256Mechanism()}
	case s.Mechanism == "SCRAM-SHA-512":
		return []sasl.Mechanism{scram.Auth{User: s.Username, Pass: s.Password}.AsSha512Mechanism()}
	}
	return nil
}

func (c Config) bearer(ctx context.Context) (oauth.Auth, error) {
	limited, cancel := context.WithTimeout(ctx, c.RequestTimeout)
	defer cancel()
	token, err := c.OAuthToken(limited)
	if err == nil && token == "" {
		err = errors.New("it is empty")
	}
	if err != nil {
		return oauth.Auth{}, fmt.Errorf("%w: %w", errNoToken, uncancelled(ctx, err))
	}
	return oauth.Auth{Token: token}, nil
}

// connect opens a connection to a broker.
func (c Config) connect(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: c.RequestTimeout}
	if c.TLS == nil {
		return dialer.DialContext(ctx, network, address)
	}
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: c.TLS}).DialContext(ctx, network, address)
	return conn, uncancelled(ctx, err)
}

// uncancelled is for an error from the service's own code: OAuthToken, or a callback of its
// tls.Config. franz-go takes any context.Canceled for its own, and a member then leaves its
// group for good. So unless ctx has ended, only the text of such an error is passed on.
func uncancelled(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return errors.New(err.Error())
	}
	return err
}
