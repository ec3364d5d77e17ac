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
	noGroups       = "foldlog has no consumer groups; assign partitions instead (--partition, or kcat -C), and keep offsets in the client"
	noTransactions = "foldlog has no client transactions; unset transactional.id (one batch is atomic, and idempotent producers work)"
	noSASL         = "foldlog has no authentication; connect with security.protocol=PLAINTEXT"
	noTLS          = "foldlog has no TLS; connect with security.protocol=PLAINTEXT"
)

// lack logs the remedy, and returns it under a code that clients do not retry.
func (c *conn) lack(code *kerr.Error, remedy string) error {
	c.warn(remedy, "client", c.socket.RemoteAddr())
	return &refusal{code, remedy}
}

func (c *conn) refuseGroup() error { return c.lack(kerr.UnsupportedVersion, noGroups) }

// refuseTransaction uses the one code on which librdkafka gives up.
func (c *conn) refuseTransaction() error {
	return c.lack(kerr.TransactionalIDAuthorizationFailed, noTransactions)
}

// findCoordinator is where every use of groups and of transactions begins.
func (c *conn) findCoordinator(_ context.Context, r *kmsg.FindCoordinatorRequest) kmsg.Response {
	const transaction = 1
	refuse := c.refuseGroup
	if r.CoordinatorType == transaction {
		refuse = c.refuseTransaction
	}
	code, message := c.explain(refuse())
	response := &kmsg.FindCoordinatorResponse{ErrorCode: code, ErrorMessage: message, NodeID: -1, Port: -1}
	for _, key := range r.CoordinatorKeys {
		response.Coordinators = append(response.Coordinators, kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: -1, Port: -1, ErrorCode: code, ErrorMessage: message,
		})
	}
	return response
}

func (c *conn) saslHandshake(context.Context, *kmsg.SASLHandshakeRequest) kmsg.Response {
	return &kmsg.SASLHandshakeResponse{ErrorCode: c.code(c.lack(kerr.UnsupportedSaslMechanism, noSASL))}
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
