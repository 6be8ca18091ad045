package kafkaclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// ConfigFromEnv reads the KAFKA_* variables through getenv, for services and eventctl alike.
// Its error names the variable that is missing or wrong.
func ConfigFromEnv(getenv func(string) string) (Config, error) {
	c := Config{
		Brokers: BrokersFromEnv(getenv),
		SASL: SASL{
			Mechanism: strings.ToUpper(getenv("KAFKA_SASL_MECHANISM")),
			Username:  getenv("KAFKA_SASL_USERNAME"),
			Password:  getenv("KAFKA_SASL_PASSWORD"),
		},
		OAuthToken:  tokenFromEnv(getenv),
		Compression: strings.ToLower(getenv("KAFKA_COMPRESSION")),
	}
	if len(c.Brokers) == 0 {
		return Config{}, errors.New("KAFKA_BROKERS is not set, want host:port of one or more brokers, separated by commas")
	}
	var err error
	if timeout := getenv("KAFKA_TIMEOUT"); timeout != "" {
		if c.RequestTimeout, err = time.ParseDuration(timeout); err != nil {
			return Config{}, fmt.Errorf("KAFKA_TIMEOUT is %q, want a duration such as 30s", timeout)
		}
		c.PublishTimeout = max(30*time.Second, 3*c.RequestTimeout)
	}
	if c.TLS, err = tlsFromEnv(getenv); err != nil {
		return Config{}, err
	}
	if _, err := c.resolve(); err != nil {
		return Config{}, errors.New(NameVariables(err.Error()))
	}
	return c, nil
}

// BrokersFromEnv is empty when KAFKA_BROKERS names no broker.
func BrokersFromEnv(getenv func(string) string) []string {
	return strings.FieldsFunc(getenv("KAFKA_BROKERS"), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

var fieldsAsVariables = strings.NewReplacer(
	"Config.Brokers", "KAFKA_BROKERS",
	"Config.SASL.Mechanism", "KAFKA_SASL_MECHANISM",
	"Config.SASL.Username", "KAFKA_SASL_USERNAME",
	"Config.SASL.Password", "KAFKA_SASL_PASSWORD",
	"Config.SASL", "KAFKA_SASL_USERNAME",
	"Config.OAuthToken", "KAFKA_OAUTH_TOKEN_FILE or KAFKA_OAUTH_TOKEN",
	"Config.Compression", "KAFKA_COMPRESSION",
	"Config.RequestTimeout", "KAFKA_TIMEOUT",
	"Config.TLS", "KAFKA_TLS",
)

// NameVariables rewords an error's text for someone who set variables, not the fields of a Config.
func NameVariables(text string) string { return fieldsAsVariables.Replace(text) }

// tokenFromEnv reads the file for each connection, so that a process outlives one token.
func tokenFromEnv(getenv func(string) string) func(context.Context) (string, error) {
	if file := getenv("KAFKA_OAUTH_TOKEN_FILE"); file != "" {
		return func(context.Context) (string, error) {
			token, err := os.ReadFile(file) //nolint:gosec // the operator names the file
			return strings.TrimSpace(string(token)), err
		}
	}
	if token := getenv("KAFKA_OAUTH_TOKEN"); token != "" {
		return func(context.Context) (string, error) { return token, nil }
	}
	return nil
}

func tlsFromEnv(getenv func(string) string) (*tls.Config, error) {
	wanted, err := strconv.ParseBool(cmp.Or(getenv("KAFKA_TLS"), "false"))
	if err != nil {
		return nil, fmt.Errorf("KAFKA_TLS is %q, want true or false", getenv("KAFKA_TLS"))
	}
	ca, cert, key := getenv("KAFKA_TLS_CA"), getenv("KAFKA_TLS_CERT"), getenv("KAFKA_TLS_KEY")
	if !wanted && ca+cert+key == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		pem, err := readPEM("KAFKA_TLS_CA", ca)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("KAFKA_TLS_CA: %s has no PEM certificate", ca)
		}
	}
	if cert+key != "" {
		certPEM, certErr := readPEM("KAFKA_TLS_CERT", cert)
		keyPEM, keyErr := readPEM("KAFKA_TLS_KEY", key)
		if err := cmp.Or(certErr, keyErr); err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(certPEM, keyPEM)
		if err != nil {
			return nil, fmt.Errorf("KAFKA_TLS_CERT and KAFKA_TLS_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func readPEM(variable, path string) ([]byte, error) {
	// The error of opening a file quotes its path, which here would be a private key.
	if path == "" || strings.Contains(path, "-----BEGIN") {
		return nil, fmt.Errorf("%s is not the path of a PEM file", variable)
	}
	pem, err := os.ReadFile(path) //nolint:gosec // the operator names the file
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	return pem, nil
}
