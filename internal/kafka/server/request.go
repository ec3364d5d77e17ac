package server

import (
	"context"
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// An api is one kind of request that the server answers.
type api struct {
	key         kmsg.Key
	least, most int16                  // versions
	memory      func(size int64) int64 // bounds what a request takes, decoded and with its answers
	answer      func(*conn, context.Context, request) error

	flexibleFrom int16
	bulky        bool
	ofGroups     bool // It is offered only where there is a coordinator.
}

// kmsgExpansion covers kmsg, which makes a struct and a map of tags from as little as four bytes.
const kmsgExpansion = 128

func kmsgMemory(size int64) int64 { return kmsgExpansion * size }

// decoderMemory covers a decoder, which gives up at maxEntries.
func decoderMemory(size int64) int64 {
	const leastEncoded, mostDecoded = 6, 192 // bytes in an entry
	return size + min(size/leastEncoded, maxEntries)*mostDecoded
}

// apis is set by init, since ApiVersions both is in it and lists it.
var apis []api

func init() {
	apis = []api{
		// Produce and Fetch stop before topic ids. librdkafka compresses only if Produce starts at 0.
		{key: kmsg.Produce, least: 0, most: 12, memory: decoderMemory, answer: (*conn).produce},
		{key: kmsg.Fetch, least: 4, most: 12, memory: decoderMemory, answer: (*conn).fetch},
		decoded(1, 11, (*conn).listOffsets),
		decoded(0, 13, (*conn).metadata),
		decoded(0, 6, (*conn).findCoordinator),
		decoded(0, 1, (*conn).saslHandshake),
		decoded(0, 4, (*conn).apiVersions),
		decoded(0, 7, (*conn).createTopics),
		decoded(0, 6, (*conn).deleteTopics),
		decoded(0, 5, (*conn).initProducerID),
		bulky(decoded(0, 4, (*conn).describeConfigs)),
		decoded(0, 4, (*conn).describeLogDirs),
		decoded(0, 3, (*conn).createPartitions),
		decoded(0, 0, (*conn).listReassignments),
		decoded(0, 2, (*conn).describeCluster),
		decoded(0, 0, (*conn).describeTopicPartitions),
		decoded(0, 2, (*conn).saslAuthenticate),
		decoded(0, 2, (*conn).deleteRecords),
		decoded(0, 2, (*conn).alterConfigs),
		decoded(0, 1, (*conn).incrementalAlterConfigs),
	}
	for _, a := range []api{
		// Later versions of the first two are for the newer protocol of groups, and for several at once.
		decoded(2, 8, (*conn).offsetCommit),
		bulky(decoded(1, 7, (*conn).offsetFetch)),
		decoded(0, 9, (*conn).joinGroup),
		decoded(0, 5, (*conn).syncGroup),
		decoded(0, 4, (*conn).heartbeat),
		decoded(0, 5, (*conn).leaveGroup),
		bulky(decoded(0, 5, (*conn).describeGroups)),
		bulky(decoded(0, 5, (*conn).listGroups)),
		decoded(0, 2, (*conn).deleteGroups),
		decoded(0, 1, (*conn).consumerGroupHeartbeat),
	} {
		a.ofGroups = true
		apis = append(apis, a)
	}
	for i := range apis {
		a := &apis[i]
		for probe := a.key.Request(); a.flexibleFrom <= a.most; a.flexibleFrom++ {
			probe.SetVersion(a.flexibleFrom)
			if probe.IsFlexible() {
				break
			}
		}
	}
}

// decoded describes an api whose messages kmsg decodes and encodes.
func decoded[R kmsg.Request](least, most int16, handle func(*conn, context.Context, R) kmsg.Response) api {
	var kind R
	answer := func(c *conn, ctx context.Context, r request) error {
		message := r.key.Request()
		message.SetVersion(r.version)
		if err := message.ReadFrom(r.body); err != nil {
			return r.malformed()
		}
		if countEntries(reflect.ValueOf(message).Elem()) > maxEntries {
			return r.tooLong()
		}
		return c.respond(ctx, r, func() kmsg.Response { return handle(c, ctx, message.(R)) })
	}
	return api{key: kmsg.Key(kind.Key()), least: least, most: most, memory: kmsgMemory, answer: answer}
}

// bulky marks an api whose smallest request can have a response of many megabytes.
func bulky(a api) api {
	a.bulky = true
	return a
}

// respond makes a response and sends it. Its size is known only afterwards, so none is encoded while
// earlier ones have overdrawn the memory, and only a few bulky ones are made at a time.
func (c *conn) respond(ctx context.Context, r request, handle func() kmsg.Response) (err error) {
	var out []byte
	build := func(*struct{}) error {
		response := handle()
		if err := c.awaitBalance(ctx); err != nil {
			return err
		}
		out, err = c.encode(r, response)
		return err
	}
	if r.api.bulky {
		err = c.listings.with(build)
	} else {
		err = build(nil)
	}
	if err != nil {
		return err
	}
	return c.send(ctx, piece{bytes: out})
}

// countEntries adds up the lengths of a message's arrays.
func countEntries(v reflect.Value) (n int) {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			n += countEntries(v.Field(i))
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		n = v.Len()
		for i := 0; i < v.Len() && n <= maxEntries; i++ {
			n += countEntries(v.Index(i))
		}
	}
	return n
}

// request is a request whose header has been read.
type request struct {
	api         *api
	key         kmsg.Key
	version     int16
	flexible    bool
	correlation uint32
	clientID    []byte
	body        []byte
}

// identify reads the fixed part of a header.
func (c *conn) identify(head []byte) (request, error) {
	r := request{key: kmsg.Key(be.Uint16(head)), version: int16(be.Uint16(head[2:])), correlation: be.Uint32(head[4:])}
	for i := range apis {
		a := &apis[i]
		switch {
		case a.key != r.key, !c.offers(a):
			continue
		case r.version >= a.least && r.version <= a.most:
			r.api, r.flexible = a, r.version >= a.flexibleFrom
		case r.key == kmsg.ApiVersions:
			r.api, r.version = &api{memory: decoderMemory, answer: (*conn).offerVersions}, 0
		default:
			return r, fmt.Errorf("%w: %s has versions %d to %d here, not %d; let the client ask for ApiVersions",
				errBadRequest, r.key.Name(), a.least, a.most, r.version)
		}
		return r, nil
	}
	return r, c.refuseAPI(r.key)
}

// open finds the body in what follows the fixed part of the header.
func (r *request) open(rest []byte) error {
	d := decoder{Reader: kbin.Reader{Src: rest}, flexible: r.flexible}
	r.clientID = d.Span(max(int(d.Int16()), 0))
	d.skipTags()
	r.body = d.Src
	if !d.Ok() {
		return r.malformed()
	}
	return nil
}

func (r *request) malformed() error {
	return fmt.Errorf("%w: it is not a well-formed %s request of version %d", errBadRequest, r.key.Name(), r.version)
}

func (r *request) tooLong() error {
	return fmt.Errorf("%w: the arrays of a %s request have more than %d entries; split it", errBadRequest, r.key.Name(), maxEntries)
}

func (c *conn) apiVersions(context.Context, *kmsg.ApiVersionsRequest) kmsg.Response {
	return c.versions()
}

// offerVersions answers an ApiVersions request from a later Kafka, in the version that all can read.
func (c *conn) offerVersions(ctx context.Context, r request) error {
	response := c.versions()
	response.ErrorCode = kerr.UnsupportedVersion.Code
	return c.reply(ctx, r, response)
}

func (s *Server) offers(a *api) bool { return s.groups != nil || !a.ofGroups }

func (s *Server) versions() *kmsg.ApiVersionsResponse {
	response := kmsg.NewPtrApiVersionsResponse()
	for _, a := range apis {
		if s.offers(&a) {
			response.ApiKeys = append(response.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: int16(a.key), MinVersion: a.least, MaxVersion: a.most})
		}
	}
	return response
}
