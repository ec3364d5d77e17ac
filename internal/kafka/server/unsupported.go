package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What a client is told, and the log says, of each feature that the server lacks.
const (
	noGroups       = "foldlog has no consumer groups on a read-only store; assign partitions instead (--partition, or kcat -C), and keep offsets in the client"
	noNewGroups    = "foldlog has only the classic protocol of groups; set group.protocol=classic"
	noTransactions = "foldlog has no client transactions; unset transactional.id (one batch is atomic, and idempotent producers work)"
	noSASL         = "this foldlog server has no users; connect with security.protocol=PLAINTEXT or SSL"
	noMechanism    = "foldlog has SCRAM-SHA-256 and SCRAM-SHA-512, and PLAIN over TLS only; set sasl.mechanism to one of them"
	noTLS          = "this foldlog server has no TLS; connect with security.protocol=PLAINTEXT or SASL_PLAINTEXT"
)

// lack logs the remedy, and returns it under a code that clients do not retry.
func (c *conn) lack(code *kerr.Error, remedy string) error {
	c.warn(remedy, "client", c.socket.RemoteAddr())
	return &refusal{code, remedy}
}

func (c *conn) refuseGroup() error {
	if c.groups == nil {
		return c.lack(kerr.UnsupportedVersion, noGroups)
	}
	return c.lack(kerr.UnsupportedVersion, noNewGroups)
}

// refuseTransaction uses the one code on which librdkafka gives up.
func (c *conn) refuseTransaction() error {
	return c.lack(kerr.TransactionalIDAuthorizationFailed, noTransactions)
}

// consumerGroupHeartbeat is offered only to be refused: where it is not, librdkafka waits for ever.
func (c *conn) consumerGroupHeartbeat(context.Context, *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	response := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	response.ErrorCode, response.ErrorMessage = c.explain(c.refuseGroup())
	return response
}

// refuseAPI is for a client that sends what ApiVersions did not offer.
func (c *conn) refuseAPI(key kmsg.Key) error {
	switch key.Request().(type) {
	case kmsg.GroupCoordinatorRequest, kmsg.ShareCoordinatorRequest:
		return c.refuseGroup()
	case kmsg.TxnCoordinatorRequest:
		return c.refuseTransaction()
	}
	return fmt.Errorf("%w: foldlog does not answer requests with key %d (%s)", errBadRequest, key, key.Name())
}

// startsTLS recognises a handshake record, which as a size would be over every limit.
func startsTLS(head []byte) bool { return head[0] == 0x16 && head[1] == 0x03 }

// refuseTLS sends a fatal alert, since clients retry a connection that merely closes.
func (c *conn) refuseTLS() error {
	const handshakeFailure = "\x15\x03\x03\x00\x02\x02\x28"
	refused := c.lack(kerr.UnsupportedVersion, noTLS)
	err := c.socket.SetWriteDeadline(time.Now().Add(shutdownGrace))
	if err == nil {
		_, err = c.socket.Write([]byte(handshakeFailure))
	}
	return errors.Join(refused, err)
}
