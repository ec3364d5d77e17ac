package server

import (
	"bytes"
	"context"
	"io"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/kafka/group"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// script is a client that has sent all that it will, and takes every response.
type script struct {
	net.Conn
	sent     io.Reader
	received bytes.Buffer
}

func (s *script) Read(p []byte) (int, error)     { return s.sent.Read(p) }
func (s *script) Write(p []byte) (int, error)    { return s.received.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) LocalAddr() net.Addr              { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }
func (s *script) RemoteAddr() net.Addr           { return s.LocalAddr() }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

// samples has a request of every kind that the server answers.
func samples() []kmsg.Request {
	name := "t"
	return []kmsg.Request{
		produceOf(name, stamped(1, 0, 0, record("k", "v"))),
		waiting(fetchOf(name, 1, 100)),
		listOffsetsOf(name, askMaxTime),
		&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}, {Topic: new("u")}}, AllowAutoTopicCreation: true},
		&kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"g"}},
		&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"},
		kmsg.NewPtrApiVersionsRequest(),
		&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{
			Topic: "u", NumPartitions: 2, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("1d")}},
		}}},
		&kmsg.DeleteTopicsRequest{TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}},
		kmsg.NewPtrInitProducerIDRequest(),
		&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}}},
		&kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: name, Partitions: []int32{0}}}},
		&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: 2}}},
		kmsg.NewPtrListPartitionReassignmentsRequest(),
		kmsg.NewPtrDescribeClusterRequest(),
		&kmsg.DescribeTopicPartitionsRequest{Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: name}}, ResponsePartitionLimit: 1},
		&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=reader,r=nonce")},
		&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}}}},
		&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "preallocate", Value: new("true")}},
		}}},
		&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: policyName, Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("delete")}},
		}}},
		commitOf("h", name, 1),
		&kmsg.OffsetFetchRequest{Group: "h", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: name, Partitions: []int32{0, 1}}}},
		joinOf("g"),
		&kmsg.SyncGroupRequest{Group: "g", Generation: 1, MemberID: "m", GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: "m"}}},
		&kmsg.HeartbeatRequest{Group: "g", Generation: 1, MemberID: "m"},
		&kmsg.LeaveGroupRequest{Group: "g", MemberID: "m", Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("i")}}},
		&kmsg.DescribeGroupsRequest{Groups: []string{"g"}},
		&kmsg.ListGroupsRequest{StatesFilter: []string{"stable"}},
		&kmsg.DeleteGroupsRequest{Groups: []string{"g"}},
		&kmsg.ConsumerGroupHeartbeatRequest{Group: "g"},
	}
}

func TestEveryOfferedVersionIsAnswered(t *testing.T) {
	n := startNode(t)
	put(t, n.table("t", nil), "a", "1")
	w := n.dial()
	for _, offered := range n.versions().ApiKeys {
		i := slices.IndexFunc(samples(), func(r kmsg.Request) bool { return r.Key() == offered.ApiKey })
		require.GreaterOrEqual(t, i, 0, "no sample of %s", kmsg.NameForKey(offered.ApiKey))
		for r, version := samples()[i], offered.MinVersion; version <= offered.MaxVersion; version++ {
			if join, ok := r.(*kmsg.JoinGroupRequest); ok {
				join.MemberID = "unknown" // A new member would wait for others.
			}
			r.SetVersion(version)
			w.ask(r)
		}
	}
}

// FuzzRequests sends a request, and then a batch whose checksum fits whatever it holds. The server
// must answer in whole frames, meet no bug, and leave every table readable.
func FuzzRequests(f *testing.F) {
	for i, r := range samples() {
		a := apis[slices.IndexFunc(apis, func(a api) bool { return int16(a.key) == r.Key() })]
		b := batchOf(codecs[i%len(codecs)], record("k", "v"), batch.Record{Time: 1, Key: []byte("a"), Headers: batch.Headers(nil).Add("h", nil)})
		for _, version := range []int16{a.least, a.most} {
			r.SetVersion(version)
			f.Add(frameOf(r)[sizeBytes:], []byte(b))
		}
	}
	f.Fuzz(func(t *testing.T, request, records []byte) {
		m := openSimulated(t, simfs.New(1))
		defer m.Close()
		table, err := (*store.Store)(m).Table("t", nil)
		require.NoError(t, err)
		apply(t, table, func(b *store.Batch) { b.Put("a", nil); b.Put("b", nil); moveCursor(table, b) })
		put(t, table, "c", "")
		require.NoError(t, m.Opened()[0].Roll())
		apply(t, table, func(b *store.Batch) { b.Erase("a") })

		var log testutil.Output
		s, err := New(m, Options{Logger: hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Error})})
		require.NoError(t, err)
		// With a member in group g, a request gets further into the coordinator.
		member := joinOf("g")
		member.InstanceID = new("i")
		_, err = s.groups.Join(group.Caller{}, member)
		require.NoError(t, err)
		exchange(t, s, append(be.AppendUint32(nil, uint32(len(request))), request...))
		exchange(t, s, frameOf(produceOf("t", resealed(slices.Clone(records)))), frameOf(fetchOf("t", 0, 1<<20)))
		require.Empty(t, log.String())
		require.Zero(t, s.memory.used.Load())
		for _, opened := range m.Opened() {
			require.NoError(t, (*store.Table)(opened).Stats().Err)
			subscribed(t, (*store.Table)(opened), 0)
		}
	})
}

// FuzzGroupsAndSettings sends two requests about groups, settings or trimming to a store whose group g is
// stable. It is far quicker than FuzzRequests, since it opens the store anew only after a write.
func FuzzGroupsAndSettings(f *testing.F) {
	disk := simfs.New(1)
	n := startSimulated(f, disk)
	put(f, n.table("t", &store.Config{KeepHistory: true}), "k", "v")
	w := n.dial()
	id := w.ask(joinOf("g")).(*kmsg.JoinGroupResponse).MemberID
	w.ask(&kmsg.SyncGroupRequest{Group: "g", MemberID: id, Generation: 1})
	n.stop()

	kinds := slices.DeleteFunc(slices.Clone(apis), func(a api) bool {
		return !a.ofGroups && !slices.Contains([]kmsg.Key{kmsg.FindCoordinator, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs, kmsg.DeleteRecords}, a.key)
	})
	for i, a := range kinds {
		r := samples()[slices.IndexFunc(samples(), func(r kmsg.Request) bool { return r.Key() == int16(a.key) })]
		if member := reflect.ValueOf(r).Elem().FieldByName("MemberID"); member.IsValid() {
			member.SetString(id)
		}
		for _, version := range []int16{a.least, a.most} {
			r.SetVersion(version)
			body := append([]byte{byte(i), byte(version - a.least)}, r.AppendTo(nil)...)
			f.Add(body, body)
		}
	}

	m := openSimulated(f, disk.Clone(1))
	defer func() { _ = m.Close() }()
	f.Fuzz(func(t *testing.T, first, second []byte) {
		s, err := New(m, Options{})
		require.NoError(t, err)
		changes := func() (sum int64) {
			for _, key := range []manifest.Key{{Name: "t"}, manifest.Groups} {
				table, err := m.Existing(key)
				require.NoError(t, err)
				sum += table.States().Last().End + table.States().Last().Set.Meta.Version
			}
			return sum
		}
		before, c := changes(), newConn(s, &script{})
		for _, sent := range [][]byte{first, second} {
			if len(sent) < 2 {
				continue
			}
			a := &kinds[int(sent[0])%len(kinds)]
			version := a.least + int16(sent[1])%(a.most-a.least+1)
			ctx, cancel := context.WithCancel(t.Context())
			if a.key == kmsg.JoinGroup || a.key == kmsg.SyncGroup {
				cancel() // They would wait for other members.
			}
			err := a.answer(c, ctx, request{api: a, key: a.key, version: version, flexible: version >= a.flexibleFrom, body: sent[2:]})
			cancel()
			if err != nil {
				require.ErrorIs(t, err, errBadRequest)
			}
		}
		s.groups.Tick()
		if changes() != before {
			require.NoError(t, group.New(m, s.logger).Sweep(), "what was written must read back")
			require.NoError(t, m.Close())
			m = openSimulated(t, disk.Clone(1))
		}
	})
}

func exchange(t *testing.T, s *Server, frames ...[]byte) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond) // ends a fetch's wait
	defer cancel()
	client := &script{sent: bytes.NewReader(slices.Concat(frames...))}
	s.admit(client).serve(ctx)
	for w := (&wire{Conn: &script{sent: &client.received}}); client.received.Len() > 0; {
		_, err := w.readFrame(nil)
		require.NoError(t, err)
	}
}
