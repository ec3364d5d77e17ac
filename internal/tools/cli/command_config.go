package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/tools/input"
	"github.com/foldlog/foldlog/store/kafka"
)

const maxPEMBytes = 4 << 20

// clientProperties are the settings of a Kafka client, by Kafka's names. Such a file is shared with
// other tools, so names that mean nothing here are ignored. No message may quote a secret.
type clientProperties map[string]string

func applyCommandConfig(path string, opts *kafka.Options) error {
	list, err := input.ReadProperties(path)
	if err != nil {
		return err
	}
	p := clientProperties{}
	for _, property := range list {
		p[property.Name] = property.Value
	}
	if err := p.applyTo(opts); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (p clientProperties) applyTo(opts *kafka.Options) error {
	protocol := strings.ToUpper(cmp.Or(p["security.protocol"], "PLAINTEXT"))
	transport, login := strings.CutPrefix(protocol, "SASL_")
	switch transport {
	case "PLAINTEXT":
	case "SSL":
		config, err := p.tlsConfig()
		if err != nil {
			return err
		}
		opts.Client = append(opts.Client, kgo.DialTLSConfig(config))
	default:
		return fmt.Errorf("security.protocol is %.40q; use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", protocol)
	}
	if login {
		mechanism, err := p.mechanism()
		if err != nil {
			return err
		}
		opts.Client = append(opts.Client, kgo.SASL(mechanism))
	}
	if id := p["client.id"]; id != "" {
		opts.Client = append(opts.Client, kgo.ClientID(id))
	}
	if text := p["default.api.timeout.ms"]; text != "" {
		ms, err := strconv.ParseInt(text, 10, 32)
		if err != nil || ms < 1 {
			return fmt.Errorf("default.api.timeout.ms is %.40q; give a number of milliseconds", text)
		}
		opts.Timeout = time.Duration(ms) * time.Millisecond
	}
	return nil
}

var (
	jaasOption = regexp.MustCompile(`(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
)

func (p clientProperties) mechanism() (sasl.Mechanism, error) {
	login := map[string]string{}
	for _, option := range jaasOption.FindAllStringSubmatch(p["sasl.jaas.config"], -1) {
		login[option[1]] = jaasEscape.ReplaceAllString(option[2]+option[3], "$1") + option[4]
	}
	user, password := login["username"], login["password"]
	var mechanism sasl.Mechanism
	switch name := strings.ToUpper(p["sasl.mechanism"]); name {
	case "PLAIN":
		mechanism = plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	default:
		return nil, fmt.Errorf("sasl.mechanism is %.40q; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", name)
	}
	if user == "" || password == "" {
		return nil, errors.New(`sasl.jaas.config has no login; end it with: required username="..." password="...";`)
	}
	return mechanism, nil
}

func (p clientProperties) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	trusted, err := p.pem("ssl.truststore.location", "ssl.truststore.certificates")
	if err != nil {
		return nil, err
	}
	if trusted != nil {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(trusted) {
			return nil, errors.New("the truststore has no PEM certificate; convert a JKS or PKCS12 one with 'keytool -list -rfc'")
		}
	}
	identity, err := p.pem("ssl.keystore.location", "ssl.keystore.certificate.chain", "ssl.keystore.key")
	if err != nil {
		return nil, err
	}
	if identity != nil {
		certificate, err := tls.X509KeyPair(identity, identity)
		if err != nil {
			return nil, fmt.Errorf("the keystore is not an unencrypted PEM key with its certificate (%w); "+
				"convert a PKCS12 one with 'openssl pkcs12 -nodes'", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	if algorithm, given := p["ssl.endpoint.identification.algorithm"]; given && algorithm == "" {
		// As in Kafka, that leaves out the check of the host's name, and no other.
		config.InsecureSkipVerify, config.VerifyConnection = true, verifyChain(config.RootCAs)
	}
	return config, nil
}

func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			opts.Intermediates.AddCert(certificate)
		}
		if _, err := state.PeerCertificates[0].Verify(opts); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}

// pemBoundary finds where a block needs the line ends that a properties file has taken from it.
var pemBoundary = regexp.MustCompile(`[ \t]*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)[ \t]*`)

// pem returns the file that one property names, or else the text of others, or nil if none is set.
func (p clientProperties) pem(location string, inline ...string) (data []byte, err error) {
	if path := p[location]; path != "" {
		data, err = vfs.ReadFile(vfs.System().FS, path, maxPEMBytes)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", location, err)
		}
		return append(data, '\n'), nil
	}
	for _, name := range inline {
		data = append(data, pemBoundary.ReplaceAllString(p[name], "\n$1\n")...)
	}
	return data, nil
}
