package kafkatest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
)

// The account that the SASL listener accepts, with the mechanism PLAIN.
const (
	User     = "tester"
	Password = "not-a-secret"
)

// settings returns the text of a node's properties file. A later line overrides an earlier one.
func settings(n *node, all []*node, o Options) string {
	var voters []string
	for _, voter := range all {
		voters = append(voters, fmt.Sprintf("%d@%s", voter.id, voter.controller))
	}
	listeners := "listeners=PLAINTEXT://" + n.plain + ",CONTROLLER://" + n.controller
	if o.SASL {
		listeners += ",SASL_PLAINTEXT://" + n.sasl
	}
	lines := []string{
		fmt.Sprint("node.id=", n.id),
		"process.roles=broker,controller",
		"log.dirs=" + strings.ReplaceAll(n.dir, `\`, "/"),
		listeners,
		"controller.listener.names=CONTROLLER",
		"controller.quorum.voters=" + strings.Join(voters, ","),
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
		"sasl.enabled.mechanisms=PLAIN",
		fmt.Sprintf("listener.name.sasl_plaintext.plain.sasl.jaas.config="+
			"org.apache.kafka.common.security.plain.PlainLoginModule required user_%s=%q;", User, Password),
		"offsets.topic.num.partitions=1",
		"transaction.state.log.num.partitions=1",
		fmt.Sprint("offsets.topic.replication.factor=", len(all)),
		fmt.Sprint("transaction.state.log.replication.factor=", len(all)),
		fmt.Sprint("transaction.state.log.min.isr=", len(all)/2+1),
		"group.initial.rebalance.delay.ms=0",
	}
	if !o.FullJVM {
		lines = append(lines, "log.cleaner.dedupe.buffer.size=16777216", "num.network.threads=2", "num.io.threads=4")
	}
	return strings.Join(slices.Concat(lines, o.Settings), "\n") + "\n"
}

// freeAddresses returns n loopback addresses that nothing listens on. Their ports lie below those
// that systems give to outgoing connections, so that a stopped node finds its own still free.
func freeAddresses(n int) ([]string, error) {
	const lowest, highest = 20000, 32000
	var found []string
	for range 1000 {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", lowest+rand.IntN(highest-lowest)))
		if err != nil {
			continue
		}
		defer listener.Close() // Held to the end, so that no port is chosen twice.
		found = append(found, listener.Addr().String())
		if len(found) == n {
			return found, nil
		}
	}
	return nil, errors.New("found too few free ports on loopback")
}
