//go:build kafka

package server

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func (n *node) kcat(stdin string, args ...string) (string, error) {
	cmd := exec.CommandContext(patientContext(n.tb), "kcat", append([]string{"-b", n.address, "-q"}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (n *node) mustKcat(stdin string, args ...string) string {
	out, err := n.kcat(stdin, args...)
	require.NoError(n.tb, err, out)
	return out
}

func needKcat(t *testing.T) {
	if _, err := exec.LookPath("kcat"); err != nil {
		require.Empty(t, os.Getenv("CI"), "CI needs kcat: %v", err)
		t.Skip("kcat is not installed")
	}
}

func (n *node) tool(stdin, class string, args ...string) string {
	return kafkatest.Run(n.tb, stdin, class, append([]string{"--bootstrap-server", n.address}, args...)...)
}

func (n *node) javaConsume(topic string, count int) string {
	return n.tool("", kafkatest.Consume, "--topic", topic, "--partition", "0", "--offset", "earliest", "--timeout-ms", "60000",
		"--max-messages", fmt.Sprint(count), "--formatter-property", "print.key=true", "--formatter-property", "key.separator=:")
}

func TestKafkaClientsExchangeRecordsInEveryCodec(t *testing.T) {
	needKcat(t)
	n := startNode(t)
	table, w := n.table("t", nil), n.dial()
	var sent []string
	produce := func(client string, codec batch.Codec, send func(line string)) {
		key, value := client+"/"+codec.String(), strings.Repeat("compressible ", 50)
		sent = append(sent, key+":"+value+"\n")
		send(sent[len(sent)-1])
		got, err := table.Get(key)
		require.NoError(t, err)
		assert.Equal(t, value, string(got.Value))
		assert.Equal(t, codec, batch.Batch(w.fetch(fetchOf("t", got.Offset, 1)).RecordBatches).Codec(), key)
	}
	for _, codec := range codecs {
		produce("kcat", codec, func(line string) { n.mustKcat(line, "-P", "-t", "t", "-K:", "-z", codec.String()) })
		produce("java", codec, func(line string) {
			n.tool(line, kafkatest.Produce, "--topic", "t", "--compression-codec", codec.String(),
				"--reader-property", "parse.key=true", "--reader-property", "key.separator=:")
		})
		// The server takes this batch apart, and compresses what is left.
		require.NoError(t, table.Configure(store.Config{Compression: codec.String()}))
		produce("beside a cursor", codec, func(line string) {
			key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
			apply(t, table, func(b *store.Batch) { b.Put(key, []byte(value)); moveCursor(table, b) })
		})
		apply(t, table, func(b *store.Batch) { moveCursor(table, b) })
	}

	want := strings.Join(sent, "")
	assert.Equal(t, want, n.mustKcat("", "-C", "-t", "t", "-e", "-K:"), "kcat must pass the last cursor to reach the end")
	assert.Equal(t, want, n.mustKcat("", "-C", "-t", "t", "-e", "-K:", "-X", "fetch.message.max.bytes=1", "-X", "check.crcs=true"))
	assert.Equal(t, want, n.javaConsume("t", len(sent)))
	for i, r := range consume(t, n.address, "t", len(sent)) {
		assert.Equal(t, sent[i], fmt.Sprintf("%s:%s\n", r.Key, r.Value))
	}
}

func TestKafkaConsumersPassHiddenRecordsOfABrokersDirectory(t *testing.T) {
	needKcat(t)
	n := startNodeIn(t, testutil.SharedData(t, "kafka-4.4/broker"), &store.Options{ReadOnly: true}, defaultLimits)
	records := n.dial().drain("txn", 0, 1<<20)
	var want strings.Builder
	for _, r := range records {
		fmt.Fprintf(&want, "Offset:%d\n", r.Offset)
	}
	// With a limit of one byte, each hidden batch is a response of its own.
	assert.Equal(t, want.String(), n.mustKcat("", "-C", "-t", "txn", "-e", "-f", `Offset:%o\n`, "-X", "fetch.message.max.bytes=1"))
	assert.Equal(t, want.String(), n.tool("", kafkatest.Consume, "--topic", "txn", "--partition", "0", "--offset", "earliest",
		"--max-messages", fmt.Sprint(len(records)), "--timeout-ms", "60000", "--isolation-level", "read_committed",
		"--command-property", "max.partition.fetch.bytes=1", "--formatter-property", "print.offset=true", "--formatter-property", "print.value=false"))
}

func TestKafkaToolsManageTables(t *testing.T) {
	n := startNode(t)
	n.tool("", kafkatest.Topics, "--create", "--topic", "t", "--partitions", "2", "--config", "retention.bytes=5000000")
	n.tool("", kafkatest.Topics, "--alter", "--topic", "t", "--partitions", "3")
	described := n.tool("", kafkatest.Topics, "--describe")
	assert.Regexp(t, `Topic: t\s.*PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: (,?cleanup.policy=delete|,?retention.bytes=5000000){2}\n`, described)
	assert.Regexp(t, `Partition: 2\s+Leader: 1\s+Replicas: 1\s+Isr: 1`, described)

	table, err := n.store.Partition("t", 1, nil)
	require.NoError(t, err)
	put(t, table, "k", "v")
	assert.Equal(t, "t:0:0\nt:1:1\nt:2:0\n", n.tool("", kafkatest.Offsets, "--topic", "t"))
	assert.Equal(t, "t:1:0\n", n.tool("", kafkatest.Offsets, "--topic-partitions", "t:1", "--time", "max-timestamp"))
	assert.Contains(t, n.tool("", kafkatest.LogDirs, "--describe"), fmt.Sprintf(`"partition":"t-1","size":%d,`, table.Stats().Bytes))

	n.tool("", kafkatest.Topics, "--delete", "--topic", "t")
	tables, err := n.store.Tables()
	require.NoError(t, err)
	assert.Empty(t, tables)
}

func TestKafkaClientsThatNeedMissingFeaturesFail(t *testing.T) {
	needKcat(t)
	n := startNode(t)
	n.table("t", nil)
	readOnly := startNodeIn(t, n.dir, &store.Options{ReadOnly: true}, defaultLimits)
	out, err := readOnly.kcat("", "-G", "g", "t")
	assert.Error(t, err)
	assert.Contains(t, out, noGroups)
	out, err = n.kcat("v\n", "-P", "-t", "t", "-X", "transactional.id=x")
	assert.Error(t, err)
	assert.Contains(t, out, noTransactions)

	// The console consumer reports an error and ends; had it hung, it would have been killed.
	for want, properties := range map[string][]string{
		"UnsupportedVersionException": {"group.protocol=consumer"},
		"SslAuthenticationException":  {"security.protocol=SSL"},
		"UnsupportedSaslMechanismException": {"security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN",
			`sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="u" password="p";`},
	} {
		cmd := kafkatest.Command(t, kafkatest.Consume, "--bootstrap-server", n.address, "--topic", "t")
		for _, property := range properties {
			cmd.Args = append(cmd.Args, "--command-property", property)
		}
		out, _ := cmd.CombinedOutput()
		assert.True(t, cmd.ProcessState.Exited(), want)
		assert.Contains(t, string(out), want)
	}
}
