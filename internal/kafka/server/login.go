package server

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/kafka/auth"
)

// errLogin is the same whatever went wrong, so that it tells nothing about who the users are.
var errLogin = refuse(kerr.SaslAuthenticationFailed, "Authentication failed: wrong user name or password")

// login is how far a connection has come with SASL.
type login struct {
	exchange auth.Login // from the handshake until the verdict
	unframed bool       // After a handshake of version 0, the messages come without Kafka's header.
	failed   bool
	user     *auth.User
}

// guarded reports whether a connection starts as a stranger.
func (s *Server) guarded() bool { return s.opts.TLS != nil || s.users != nil }

// anonymous reports whether the client has yet to authenticate.
func (c *conn) anonymous() bool { return c.users != nil && c.login.user == nil }

// welcome takes a stranger through TLS and SASL, as far as the server has them. Until then the
// connection has a small buffer, little time, and only the requests that logging in takes.
func (c *conn) welcome(ctx context.Context) error {
	defer time.AfterFunc(c.limits.login, c.abort).Stop()
	if secure, ok := c.socket.(*tls.Conn); ok {
		if err := secure.HandshakeContext(ctx); errors.Is(err, io.EOF) {
			return err // A check that the port is open ends so.
		} else if err != nil {
			return fmt.Errorf("%w: its TLS handshake failed; does it have security.protocol=SSL or SASL_SSL? %w", errBadRequest, err)
		}
	}
	for c.anonymous() {
		step := c.serveOne
		if c.login.unframed {
			step = c.stepUnframed
		}
		if err := step(ctx); err != nil {
			return err
		}
		if c.login.failed {
			return errLogin
		}
	}
	early, _ := c.in.Peek(c.in.Buffered())
	c.in = bufio.NewReaderSize(io.MultiReader(bytes.NewReader(early), c.socket), bufferBytes)
	c.conns.recognize(c)
	return nil
}

// checkAnonymous returns why a client may not send a request before it has authenticated.
func checkAnonymous(key kmsg.Key, size int64) error {
	if key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate {
		return fmt.Errorf("%w: it sent %s before it had authenticated; set security.protocol to SASL_SSL or SASL_PLAINTEXT", errBadRequest, key.Name())
	}
	return checkLoginSize(size)
}

func checkLoginSize(size int64) error {
	if size > maxLoginBytes-sizeBytes {
		return fmt.Errorf("%w: it claims %d bytes, and the limit before authentication is %d", errBadRequest, size, maxLoginBytes)
	}
	return nil
}

func (c *conn) saslHandshake(_ context.Context, r *kmsg.SASLHandshakeRequest) kmsg.Response {
	if c.users == nil {
		return &kmsg.SASLHandshakeResponse{ErrorCode: c.code(c.lack(kerr.UnsupportedSaslMechanism, noSASL))}
	}
	_, encrypted := c.socket.(*tls.Conn)
	response := &kmsg.SASLHandshakeResponse{SupportedMechanisms: auth.Mechanisms(encrypted)}
	switch {
	case c.login.user != nil || c.login.exchange != nil:
		response.ErrorCode = kerr.IllegalSaslState.Code
	case !slices.Contains(response.SupportedMechanisms, r.Mechanism):
		response.ErrorCode = c.code(c.lack(kerr.UnsupportedSaslMechanism, noMechanism))
	default:
		exchange, err := c.users.Begin(r.Mechanism)
		if err != nil {
			c.warn(noUsers, "error", err)
			c.abort() // A client would give up on any error code.
		}
		c.login = login{exchange: exchange, unframed: r.Version == 0, failed: err != nil}
	}
	return response
}

const noUsers = "no client is served until the file of users can be read"

func (c *conn) saslAuthenticate(ctx context.Context, r *kmsg.SASLAuthenticateRequest) kmsg.Response {
	response, err := kmsg.NewPtrSASLAuthenticateResponse(), refuse(kerr.IllegalSaslState, "no SASL handshake is under way")
	if c.login.exchange != nil {
		response.SASLAuthBytes, err = c.stepLogin(ctx, r.SASLAuthBytes)
	}
	response.ErrorCode, response.ErrorMessage = c.explain(err)
	return response
}

// stepUnframed has no way to report a failure but to end the connection.
func (c *conn) stepUnframed(ctx context.Context) error {
	deadline := time.Now().Add(c.limits.login)
	if err := c.expect(ctx, sizeBytes, deadline); err != nil {
		return err
	}
	head, _ := c.in.Peek(sizeBytes)
	size := int64(be.Uint32(head))
	if err := checkLoginSize(size); err != nil {
		return err
	}
	frame, err := c.readFrame(ctx, int(sizeBytes+size), 0, deadline)
	if err != nil {
		return err
	}
	answer, err := c.stepLogin(ctx, frame[sizeBytes:])
	if err != nil {
		return err
	}
	return c.send(ctx, piece{bytes: append(make([]byte, sizeBytes), answer...)})
}

func (c *conn) stepLogin(ctx context.Context, message []byte) (answer []byte, _ error) {
	var user *auth.User
	err := c.logins.with(func(*struct{}) (err error) {
		if err = ctx.Err(); err == nil {
			answer, user, err = c.login.exchange.Step(message)
		}
		return err
	})
	if err != nil {
		c.warn("a client failed to authenticate", "client", c.socket.RemoteAddr(), "error", fmt.Sprintf("%.300s", err))
		c.login = login{failed: true}
		time.Sleep(c.limits.loginPause)
		return nil, errLogin
	}
	if user != nil {
		c.login = login{user: user}
	}
	return answer, nil
}

// renewUser applies changes in the file of users to a client that has logged in. An error ends the connection.
func (c *conn) renewUser() error {
	if c.login.user == nil {
		return nil
	}
	user, err := c.users.Renew(c.login.user)
	switch {
	case err == nil:
		c.login.user = user
	case errors.Is(err, auth.ErrRevoked):
		c.warn("closed the connection of a user", "client", c.socket.RemoteAddr(), "user", c.login.user.Name, "error", err)
	default:
		c.warn(noUsers, "error", err)
	}
	return err
}
