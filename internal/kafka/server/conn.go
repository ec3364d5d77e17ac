package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

const (
	// bufferBytes is each connection's own memory. A request that fits is handled in place.
	bufferBytes = 64 << 10
	// minSendfile is the size below which opening a file costs more than a copy by the kernel.
	minSendfile = 32 << 10

	sizeBytes   = 4 // before each request and response
	headerBytes = 8 // a request's key, version and correlation id
)

// errBadRequest costs a client its connection.
var errBadRequest = errors.New("bad request")

var be = binary.BigEndian

// conn is one client's connection. Other goroutines use only abort, close, hurry, opened and the atomic fields.
type conn struct {
	*Server
	socket net.Conn
	opened time.Time
	in     *bufio.Reader
	out    []byte

	login    login
	clientID []byte // of the request at hand

	held         atomic.Int64              // of the server's memory
	waitingSince atomic.Pointer[time.Time] // set while it holds memory and waits for its client
	cancel       atomic.Pointer[context.CancelFunc]
}

func newConn(s *Server, socket net.Conn) *conn {
	size := bufferBytes
	if s.guarded() {
		size = maxLoginBytes
	}
	if s.opts.TLS != nil {
		socket = tls.Server(socket, s.opts.TLS)
	}
	return &conn{Server: s, socket: socket, opened: time.Now(), in: bufio.NewReaderSize(socket, size)}
}

// abort ends whatever the connection is waiting for.
func (c *conn) abort() {
	(*c.cancel.Load())()
	c.close()
}

// close leaves out the farewell of TLS, which would wait for a client that does not read.
func (c *conn) close() {
	socket := c.socket
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	_ = socket.Close()
}

// hurry takes no further request, and leaves a moment for the response under way.
func (c *conn) hurry() {
	_ = c.socket.SetReadDeadline(time.Now())
	_ = c.socket.SetWriteDeadline(time.Now().Add(shutdownGrace))
}

func (c *conn) serve(ctx context.Context) {
	defer c.close()
	defer c.conns.remove(c)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.cancel.Store(&cancel)
	defer context.AfterFunc(ctx, c.hurry)()

	err := c.contain(func() error {
		if c.guarded() {
			if err := c.welcome(ctx); err != nil {
				return err
			}
		}
		for {
			if err := c.serveOne(ctx); err != nil {
				return err
			}
		}
	})
	if errors.Is(err, errBadRequest) {
		c.warn("closed a connection", "client", c.socket.RemoteAddr(), "error", err)
	}
}

func (c *conn) serveOne(ctx context.Context) error {
	defer c.keep(0)
	if err := c.expect(ctx, 1, time.Now().Add(c.limits.idle)); err != nil {
		return err
	}
	r, err := c.receive(ctx, time.Now().Add(c.limits.transfer))
	if errors.Is(err, os.ErrDeadlineExceeded) && ctx.Err() == nil {
		return fmt.Errorf("%w: it was not whole after %v", errBadRequest, c.limits.transfer)
	} else if err != nil {
		return err
	}
	if err := c.renewUser(); err != nil {
		return err
	}
	c.clientID = r.clientID
	defer func() { c.clientID = nil }() // It would keep a large request in memory.
	return r.api.answer(c, ctx, r)
}

// expect waits until n bytes are buffered.
func (c *conn) expect(ctx context.Context, n int, deadline time.Time) error {
	if c.in.Buffered() >= n {
		return ctx.Err()
	}
	if err := c.allowRead(ctx, deadline); err != nil {
		return err
	}
	_, err := c.in.Peek(n)
	return err
}

// allowRead looks at ctx last, as the new deadline may have replaced the one that its end set.
func (c *conn) allowRead(ctx context.Context, deadline time.Time) error {
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	return ctx.Err()
}

// receive returns the next request, which is valid until the connection is read again.
func (c *conn) receive(ctx context.Context, deadline time.Time) (request, error) {
	if err := c.expect(ctx, sizeBytes, deadline); err != nil {
		return request{}, err
	}
	head, _ := c.in.Peek(sizeBytes)
	if startsTLS(head) {
		return request{}, c.refuseTLS()
	}
	size := int64(be.Uint32(head))
	if size < headerBytes || size > maxProduceBytes {
		return request{}, fmt.Errorf("%w: it claims %d bytes, and the limit is %d; is this a Kafka client?", errBadRequest, size, maxProduceBytes)
	}
	if err := c.expect(ctx, sizeBytes+headerBytes, deadline); err != nil {
		return request{}, err
	}
	head, _ = c.in.Peek(sizeBytes + headerBytes)
	r, err := c.identify(head[sizeBytes:])
	if err == nil && c.anonymous() {
		err = checkAnonymous(r.key, size)
	}
	if err != nil {
		return r, err
	}
	if r.key != kmsg.Produce && size > maxRequestBytes {
		return r, fmt.Errorf("%w: a %s request of %d bytes is over the limit of %d", errBadRequest, r.key.Name(), size, maxRequestBytes)
	}
	frame, err := c.readFrame(ctx, int(sizeBytes+size), r.api.memory(size), deadline)
	if err != nil {
		return r, err
	}
	return r, r.open(frame[sizeBytes+headerBytes:])
}

// readFrame reserves memory only once the frame is whole or the connection's own buffer is full, so
// a mere claim costs nothing.
func (c *conn) readFrame(ctx context.Context, size int, memory int64, deadline time.Time) ([]byte, error) {
	if err := c.expect(ctx, min(size, bufferBytes), deadline); err != nil {
		return nil, err
	}
	if memory > bufferBytes {
		if err := c.reserve(ctx, memory, deadline); err != nil {
			return nil, err
		}
	}
	if size <= bufferBytes {
		frame, _ := c.in.Peek(size)
		_, err := c.in.Discard(size)
		return frame, err
	}
	if err := c.allowRead(ctx, deadline); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	return frame, c.atClientsPace(func() error {
		_, err := io.ReadFull(c.in, frame)
		return err
	})
}

// A piece is part of a response.
type piece struct {
	// bytes may be mapped. Then only the kernel touches them, which reports a fault as an error, or writeCopies.
	bytes    []byte
	segment  *segment.Segment // whose memory bytes are, if any
	position int64
}

// begin returns a response's header, with room for its size.
func (c *conn) begin(r request) []byte {
	out := be.AppendUint32(append(c.out[:0], 0, 0, 0, 0), r.correlation)
	if r.flexible && r.key != kmsg.ApiVersions {
		out = append(out, 0) // no tags
	}
	return out
}

func (c *conn) reply(ctx context.Context, r request, response kmsg.Response) error {
	out, err := c.encode(r, response)
	if err != nil {
		return err
	}
	return c.send(ctx, piece{bytes: out})
}

// encode counts the memory of a response that outgrows the connection's own buffer.
func (c *conn) encode(r request, response kmsg.Response) ([]byte, error) {
	response.SetVersion(r.version)
	out := response.AppendTo(c.begin(r))
	if out == nil {
		return nil, fmt.Errorf("%w: a name in a %s request is too long to send back", errBadRequest, r.key.Name())
	}
	if cap(out) <= bufferBytes {
		c.out = out
	} else {
		c.overdraw(int64(cap(out)))
	}
	return out, nil
}

// send writes a response, whose first piece starts with what begin returned.
func (c *conn) send(ctx context.Context, pieces ...piece) error {
	size := int64(-sizeBytes)
	for _, p := range pieces {
		size += int64(len(p.bytes))
	}
	if size > math.MaxInt32 {
		return fmt.Errorf("%w: its response would have %d bytes, more than the protocol can carry", errBadRequest, size)
	}
	be.PutUint32(pieces[0].bytes, uint32(size))
	if err := c.socket.SetWriteDeadline(time.Now().Add(c.limits.transfer)); err != nil {
		return err
	}
	if ctx.Err() != nil {
		c.hurry()
	}
	return c.atClientsPace(func() error { return c.write(pieces) })
}

func (c *conn) write(pieces []piece) error {
	if len(pieces) == 1 {
		_, err := c.socket.Write(pieces[0].bytes)
		return err
	}
	if _, direct := c.socket.(*net.TCPConn); !direct {
		return c.writeCopies(pieces)
	}
	var pending net.Buffers
	for _, p := range pieces {
		var file *os.File
		if p.segment != nil && len(p.bytes) >= minSendfile {
			file = p.segment.OpenMapped()
		}
		if file == nil {
			pending = append(pending, p.bytes)
		} else if err := c.sendFile(&pending, file, p); err != nil {
			return err
		}
	}
	_, err := pending.WriteTo(c.socket)
	return err
}

// writeCopies is write for a socket that reads the bytes in this process, as TLS does. A fault on
// mapped memory in there would end the process.
func (c *conn) writeCopies(pieces []piece) error {
	buffer := copyBuffers.Get().(*[bufferBytes]byte)
	defer copyBuffers.Put(buffer)
	filled := 0
	for _, p := range pieces {
		for rest := p.bytes; len(rest) > 0; {
			n := min(len(rest), len(buffer)-filled)
			if err := vfs.Guard(func() error { copy(buffer[filled:], rest[:n]); return nil }); err != nil {
				return err
			}
			filled, rest = (filled+n)%len(buffer), rest[n:]
			if filled > 0 {
				continue
			}
			if _, err := c.socket.Write(buffer[:]); err != nil {
				return err
			}
		}
	}
	_, err := c.socket.Write(buffer[:filled])
	return err
}

var copyBuffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// sendFile writes what is pending, then p from its file, which it closes.
func (c *conn) sendFile(pending *net.Buffers, file *os.File, p piece) error {
	defer file.Close()
	if _, err := pending.WriteTo(c.socket); err != nil {
		return err
	}
	if _, err := file.Seek(p.position, io.SeekStart); err != nil {
		return err
	}
	_, err := io.CopyN(c.socket, file, int64(len(p.bytes))) // From a file to a TCP socket, this is sendfile.
	return err
}
