package server

import (
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/kafka/group"
)

// This file says what a client may do. Each check comes before the table is looked up, so that a
// refusal does not tell whether it exists. The code of a refusal is one that no client retries.

var errReadOnly = refuse(kerr.TopicAuthorizationFailed, "this foldlog server is read-only (--read-only, or ReadOnly in its options)")

func (c *conn) mayRead(topic string) error {
	if u := c.login.user; c.users != nil && !u.MayRead(topic) {
		return refuse(kerr.TopicAuthorizationFailed, "user %s may not read table %.250s", u.Name, topic)
	}
	return nil
}

func (c *conn) mayWrite(topic string) error {
	if c.opts.ReadOnly {
		return errReadOnly
	}
	if u := c.login.user; c.users != nil && !u.MayWrite(topic) {
		return refuse(kerr.TopicAuthorizationFailed, "user %s may not change table %.250s", u.Name, topic)
	}
	return nil
}

// topics returns those that the client may read.
func (c *conn) topics() (topics, error) {
	all, err := c.catalog.topics()
	return slices.DeleteFunc(all, func(t topic) bool { return c.mayRead(t.name()) != nil }), err
}

// find looks a topic up in what c.topics has returned, by its name or else by its id.
func (c *conn) find(visible topics, name *string, id [16]byte) (topic, error) {
	if name == nil || *name == "" && id != [16]byte{} {
		return visible.withID(id)
	}
	return c.named(visible, *name)
}

func (c *conn) named(visible topics, name string) (topic, error) {
	if err := c.mayRead(name); err != nil {
		return nil, err
	}
	return visible.named(name)
}

// caller describes the client to the coordinator of groups.
func (c *conn) caller() group.Caller {
	from := group.Caller{AnyGroup: true, ClientID: string(c.clientID)}
	if u := c.login.user; c.users != nil {
		from.User, from.AnyGroup = u.Name, u.WritesEverything()
	}
	if remote, ok := c.socket.RemoteAddr().(*net.TCPAddr); ok {
		from.Host = "/" + remote.IP.String() // Java prints an address so, and tools expect it.
	}
	return from
}
