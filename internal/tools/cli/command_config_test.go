package cli

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store/kafka"
)

func TestCommandConfigMakesATLSConnection(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12}
	server.StartTLS()
	defer server.Close()
	der, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	both := filepath.Join(t.TempDir(), "both.pem")
	require.NoError(t, os.WriteFile(both, []byte(key+certificate), 0o600))
	oneLine := func(text string) string { return strings.ReplaceAll(text, "\n", " ") }

	connect := func(p clientProperties, serverName string) error {
		config, err := p.tlsConfig()
		require.NoError(t, err)
		config.ServerName = serverName
		conn, err := tls.Dial("tcp", server.Listener.Addr().String(), config)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	files := clientProperties{"ssl.truststore.location": both, "ssl.keystore.location": both}
	assert.NoError(t, connect(files, ""))
	assert.NoError(t, connect(clientProperties{
		"ssl.truststore.certificates": oneLine(certificate), "ssl.keystore.certificate.chain": oneLine(certificate), "ssl.keystore.key": oneLine(key),
	}, ""))
	assert.Error(t, connect(clientProperties{"ssl.truststore.location": both}, ""), "the server wants a certificate")

	assert.ErrorContains(t, connect(files, "another.name"), "another.name")
	files["ssl.endpoint.identification.algorithm"] = ""
	assert.NoError(t, connect(files, "another.name"))
	delete(files, "ssl.truststore.location")
	assert.ErrorContains(t, connect(files, "another.name"), "failed to verify certificate")
}

func TestCommandConfigReadsALogin(t *testing.T) {
	p := clientProperties{
		"security.protocol": "sasl_plaintext", "sasl.mechanism": "PLAIN", "default.api.timeout.ms": "1500", "acks": "all",
		"sasl.jaas.config": `org.apache.kafka.common.security.plain.PlainLoginModule required username=app password="a \"b\" username=c;";`,
	}
	var opts kafka.Options
	require.NoError(t, p.applyTo(&opts))
	assert.Equal(t, 1500*time.Millisecond, opts.Timeout)
	mechanism, err := p.mechanism()
	require.NoError(t, err)
	_, sent, err := mechanism.Authenticate(t.Context(), "")
	require.NoError(t, err)
	assert.Equal(t, "\x00app\x00a \"b\" username=c;", string(sent))
}

func TestCommandConfigNamesWhatIsWrong(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "store.jks")
	require.NoError(t, os.WriteFile(binary, []byte{0xfe, 0xed, 0xfe, 0xed}, 0o600))
	for want, p := range map[string]clientProperties{
		"security.protocol":       {"security.protocol": "TLS"},
		"sasl.mechanism":          {"security.protocol": "SASL_SSL", "sasl.mechanism": "GSSAPI"},
		"sasl.jaas.config":        {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.jaas.config": `password="secret"`},
		"keytool":                 {"security.protocol": "SSL", "ssl.truststore.location": binary},
		"openssl":                 {"security.protocol": "SSL", "ssl.keystore.location": binary},
		"ssl.truststore.location": {"security.protocol": "SSL", "ssl.truststore.location": binary + ".missing"},
		"default.api.timeout.ms":  {"default.api.timeout.ms": "soon"},
	} {
		err := p.applyTo(new(kafka.Options))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}
