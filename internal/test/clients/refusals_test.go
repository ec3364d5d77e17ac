//go:build unix

package clients

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

func TestWhatIsLackingFailsAndNeverHangs(t *testing.T) {
	t.Parallel()
	n := serve(t)
	n.createTopic("t", 1)
	readOnly := &node{t: t, dir: n.dir, address: "127.0.0.1:0", flags: []string{"--read-only"}}
	readOnly.start()
	for _, c := range []struct {
		command []string
		want    string
	}{
		{n.console("group.protocol=consumer").consume, "UnsupportedVersionException"},
		{n.confluent("group.protocol=consumer").consume, "API version not supported"},
		{n.kcat("transactional.id=x").produce, "foldlog has no client transactions"},
		{n.tool("ProducerPerformance", "--topic", "t", "--num-records", "1", "--record-size", "1", "--throughput", "-1", "--transactional-id", "x"),
			"TransactionalIdAuthorizationException"},
		{readOnly.console().consume, "UnsupportedVersionException"},
		{readOnly.confluent().consume, "no consumer groups"},
		{readOnly.confluent("group.protocol=consumer").consume, "no consumer groups"},
	} {
		assert.Regexp(t, c.want, start(t, "line\n", c.command).Wait().Stderr.String(), c.command)
	}
}

func TestClientsAuthenticateOverTLS(t *testing.T) {
	t.Parallel()
	cert, key := testutil.Certificate(t)
	users := filepath.Join(t.TempDir(), "users.json")
	run(t, "secret\n", foldlog("users", users, "shop", "--write", "t"))
	n := serve(t, "--tls-cert", cert, "--tls-key", key, "--users", users)
	librdkafka := func(mechanism, password string) []string {
		return []string{"security.protocol=SASL_SSL", "ssl.ca.location=" + cert, "sasl.mechanism=" + mechanism, "sasl.username=shop", "sasl.password=" + password}
	}
	console := func(mechanism, module, password string) client {
		return n.console("security.protocol=SASL_SSL", "ssl.truststore.type=PEM", "ssl.truststore.location="+cert, "sasl.mechanism="+mechanism,
			fmt.Sprintf(`sasl.jaas.config=org.apache.kafka.common.security.%s required username="shop" password=%q;`, module, password))
	}
	for i, c := range []client{
		console("SCRAM-SHA-256", "scram.ScramLoginModule", "secret"),
		console("SCRAM-SHA-512", "scram.ScramLoginModule", "secret"),
		console("PLAIN", "plain.PlainLoginModule", "secret"),
		n.confluent(librdkafka("SCRAM-SHA-256", "secret")...),
		n.confluent(librdkafka("SCRAM-SHA-512", "secret")...),
		n.kcat(librdkafka("PLAIN", "secret")...),
	} {
		run(t, asInput(wave(i)), c.produce)
		consumer := start(t, "", c.consume)
		await(t, "the records", func() bool { return slices.Equal(wave(i), printed(consumer)) })
		consumer.Stop(syscall.SIGTERM)
	}
	wrong := start(t, "", console("SCRAM-SHA-256", "scram.ScramLoginModule", "wrong").consume)
	assert.Contains(t, wrong.Wait().Stderr.String(), "SaslAuthenticationException")
}
