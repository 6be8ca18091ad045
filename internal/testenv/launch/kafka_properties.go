package launch

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const keyStore = "keystore.pem"

func (k *Kafka) properties(index int) []byte {
	node := k.nodes[index]
	var voters []string
	for i, voter := range k.nodes {
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, voter.controller))
	}
	replicas, inSync := strconv.Itoa(min(len(k.nodes), 3)), strconv.Itoa(min(len(k.nodes), 3)/2+1)
	roles, shared := "broker,controller", ",INTERNAL://"+node.internal+",CONTROLLER://"+node.controller
	if k.link != "" {
		voters = voters[:1]
		if index > 0 {
			roles, shared, voters = "broker", ",INTERNAL://"+node.internal, []string{"1@" + k.link}
		}
	}
	if k.config.User != "" {
		shared += ",SECURE://" + node.secure
	}
	properties := map[string]string{
		"process.roles":                  roles,
		"node.id":                        strconv.Itoa(index + 1),
		"log.dirs":                       k.path(index, ""),
		"controller.quorum.voters":       strings.Join(voters, ","),
		"controller.listener.names":      "CONTROLLER",
		"inter.broker.listener.name":     "INTERNAL",
		"listeners":                      "PLAINTEXT://" + node.client + shared,
		"advertised.listeners":           "PLAINTEXT://" + k.Brokers[index] + shared,
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
		"auto.create.topics.enable":      "false",

		"default.replication.factor":                       replicas,
		"min.insync.replicas":                              inSync,
		"offsets.topic.replication.factor":                 replicas,
		"transaction.state.log.replication.factor":         replicas,
		"transaction.state.log.min.isr":                    inSync,
		"share.coordinator.state.topic.replication.factor": replicas,
		"share.coordinator.state.topic.min.isr":            inSync,

		// Groups form at once, and many small topics stay cheap.
		"group.initial.rebalance.delay.ms":     "0",
		"group.min.session.timeout.ms":         "1000",
		"offsets.topic.num.partitions":         "4",
		"transaction.state.log.num.partitions": "2",
		"log.index.size.max.bytes":             "1048576",
		"log.cleaner.dedupe.buffer.size":       "8388608",
	}
	if k.config.User != "" {
		const scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
		for name, value := range map[string]string{
			"ssl.keystore.type":              "PEM",
			"ssl.keystore.location":          filepath.Join(k.dir, keyStore),
			"sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			"oauthbearer.sasl.jaas.config":   `org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
			"scram-sha-256.sasl.jaas.config": scram,
			"scram-sha-512.sasl.jaas.config": scram,
			"plain.sasl.jaas.config": fmt.Sprintf("org.apache.kafka.common.security.plain.PlainLoginModule required user_%s=%q;",
				k.config.User, k.config.Password),
		} {
			properties["listener.name.secure."+name] = value
		}
	}
	maps.Copy(properties, k.config.Properties)
	var file []byte
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		file = fmt.Appendf(file, "%s=%s\n", name, strings.ReplaceAll(properties[name], `\`, `\\`))
	}
	return file
}

// BearerToken returns an unsigned token, which the secure listener takes until it expires.
func BearerToken(user string, expires time.Time) string {
	claims := fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%d}`, user, expires.Add(-24*time.Hour).Unix(), expires.Unix())
	return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + base64.RawURLEncoding.EncodeToString(claims) + "."
}

// makeCertificate gives the secure listener a self-signed certificate for loopback.
func (k *Kafka) makeCertificate() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "eventkit test broker"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		DNSNames:    []string{"localhost"},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	public := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	k.CAFile = filepath.Join(k.dir, "ca.pem")
	k.TLS = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	k.TLS.RootCAs.AppendCertsFromPEM(public)
	return errors.Join(
		os.WriteFile(k.CAFile, public, 0o600),
		os.WriteFile(filepath.Join(k.dir, keyStore), append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), public...), 0o600))
}
