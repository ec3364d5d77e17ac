//go:build unix

package clients

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

// A client is two command lines that do as runGoClient says. Each has its default settings, except that
// a group with no commit starts at the oldest record, so that a lost commit would show.
type client struct{ produce, consume []string }

// prefixed puts a flag before each property.
func prefixed(flag string, properties []string) (args []string) {
	for _, property := range properties {
		args = append(args, flag, property)
	}
	return args
}

func (n *node) console(properties ...string) client {
	// Without keys, it would send all of a wave to one partition.
	spread := "partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner"
	return client{
		n.tool("ConsoleProducer", append(prefixed("--command-property", properties), "--topic", "t", "--command-property", spread)...),
		n.tool("consumer.ConsoleConsumer", append(prefixed("--command-property", properties), "--topic", "t", "--group", "g", "--from-beginning")...),
	}
}

func (n *node) kcat(properties ...string) client {
	kcat := append([]string{"kcat", "-b", n.address}, prefixed("-X", properties)...)
	return client{
		slices.Concat(kcat, []string{"-P", "-t", "t", "-X", "sticky.partitioning.linger.ms=0"}),
		// Without -E, it exits when the server is down.
		slices.Concat(kcat, []string{"-u", "-E", "-X", "auto.offset.reset=earliest", "-G", "g", "t"}),
	}
}

func (n *node) script(interpreter, file string, properties ...string) client {
	return client{
		append([]string{interpreter, "testdata/" + file, "produce", n.address}, properties...),
		append([]string{interpreter, "testdata/" + file, "consume", n.address}, properties...),
	}
}

func (n *node) confluent(properties ...string) client {
	return n.script("python3", "confluent.py", properties...)
}

func (n *node) goClient(name string) client {
	return client{self(name+" produce", n.address), self(name+" consume", n.address)}
}

func (n *node) group() (lag kadm.DescribedGroupLag) {
	n.ask(func(ctx context.Context, admin *kadm.Client) error {
		lags, err := admin.Lag(ctx, "g")
		lag = lags["g"]
		return err
	})
	return lag
}

// awaitMembers waits until each of that many has a share, and all four partitions are shared out.
func (n *node) awaitMembers(count int) {
	n.t.Helper()
	await(n.t, "the group to settle", func() bool {
		g, assigned := n.group(), 0
		for _, m := range g.Members {
			share, ok := m.Assigned.AsConsumer()
			if !ok || len(share.Topics) == 0 {
				return false
			}
			assigned += len(share.Topics[0].Partitions)
		}
		return g.State == "Stable" && len(g.Members) == count && assigned == 4
	})
}

func printed(consumers ...*testutil.Process) (lines []string) {
	for _, c := range consumers {
		lines = append(lines, strings.Fields(c.Stdout.String())...)
	}
	slices.Sort(lines)
	return lines
}

func TestGroupOfTwoRebalancesAndResumesAfterAKill(t *testing.T) {
	for name, of := range map[string]func(*node) client{
		"java":            func(n *node) client { return n.console() },
		"kcat":            func(n *node) client { return n.kcat() },
		"confluent-kafka": func(n *node) client { return n.confluent() },
		"kafkajs":         func(n *node) client { return n.script("node", "kafkajs.js") },
		"sarama":          func(n *node) client { return n.goClient("sarama") },
		"kafka-go":        func(n *node) client { return n.goClient("kafka-go") },
		"franz-go":        func(n *node) client { return n.goClient("franz-go") },
		"java, cooperative": func(n *node) client {
			return n.console("partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor")
		},
		"confluent-kafka, cooperative": func(n *node) client { return n.confluent("partition.assignment.strategy=cooperative-sticky") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := serve(t)
			n.createTopic("t", 4)
			rebalanceAndResume(t, n, of(n))
		})
	}
}

func rebalanceAndResume(t *testing.T, n *node, c client) {
	var sent []string
	var consumers []*testutil.Process
	// A client whose commit meets a connection from before the crash reads those records again. Any other
	// record must come once.
	const afterCrash = 2
	received := func() []string {
		return slices.CompactFunc(printed(consumers...), func(a, b string) bool { return a == b && slices.Contains(wave(afterCrash), a) })
	}
	exchange := func(number int) {
		t.Helper()
		run(t, asInput(wave(number)), c.produce)
		sent = append(sent, wave(number)...)
		await(t, "the records", func() bool { return len(received()) >= len(sent) })
		await(t, "the commits", func() bool { return n.group().Lag.Total() == 0 })
		require.Equal(t, sent, received())
	}
	for i := range 2 {
		consumers = append(consumers, start(t, "", c.consume))
		n.awaitMembers(i + 1)
		exchange(i)
	}
	assert.NotEmpty(t, printed(consumers[1]))

	n.crash() // under the running members
	exchange(afterCrash)
	for _, consumer := range consumers {
		assert.True(t, consumer.Running())
		consumer.Stop(syscall.SIGTERM)
	}

	n.crash() // with only the commits to go by
	consumers = append(consumers, start(t, "", c.consume))
	exchange(3)
	assert.Equal(t, wave(3), printed(consumers[2]))
}

func TestStaticMemberRestartsWithoutDisturbingTheOther(t *testing.T) {
	t.Parallel()
	n := serve(t)
	n.createTopic("t", 4)
	leader := start(t, "", n.console("group.instance.id=a").consume)
	n.awaitMembers(1)
	other := start(t, "", n.kcat("group.instance.id=b").consume)
	n.awaitMembers(2)
	leader.Stop(syscall.SIGKILL)
	run(t, asInput(wave(0)), n.kcat().produce)
	leader = start(t, "", n.console("group.instance.id=a").consume)
	await(t, "the records", func() bool { return slices.Equal(wave(0), printed(leader, other)) })
	assert.NotEmpty(t, printed(leader))
	assert.NotContains(t, other.Stderr.String(), "revoked")
}

func TestToolsAdministerGroupsAndTopics(t *testing.T) {
	t.Parallel()
	n := serve(t)
	n.createTopic("t", 1)
	run(t, asInput(wave(0)), n.kcat().produce)
	run(t, "", n.console().consume, "--max-messages", "10")
	groups := n.tool("consumer.group.ConsumerGroupCommand")
	assert.Equal(t, "g\n", run(t, "", groups, "--list"))
	assert.Regexp(t, `g +t +0 +10 +40 +30 `, run(t, "", groups, "--describe", "--group", "g"))
	run(t, "", groups, "--reset-offsets", "--group", "g", "--topic", "t", "--to-offset", "35", "--execute")
	assert.Contains(t, n.foldlog("stat"), `"groups":[{"group":"g","offset":35,"lag":5}]`)
	run(t, "", groups, "--delete", "--group", "g")
	assert.NotContains(t, n.foldlog("stat"), "groups")

	run(t, `{"version":1,"partitions":[{"topic":"t","partition":0,"offset":7}]}`, n.tool("DeleteRecordsCommand"), "--offset-json-file", "/dev/stdin")
	assert.Contains(t, n.foldlog("stat"), `"start_offset":7`)
	configs := n.tool("ConfigCommand", "--topic", "t")
	run(t, "", configs, "--alter", "--add-config", "cleanup.policy=[compact,delete],preallocate=true")
	assert.Regexp(t, `(?s)cleanup.policy=compact,delete .*preallocate=true `, run(t, "", configs, "--describe"))
	assert.Contains(t, run(t, "", n.tool("BrokerApiVersionsCommand")), "JoinGroup(11): 0 to 9")
}
