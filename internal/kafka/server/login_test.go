package server

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/foldlog/foldlog/internal/kafka/auth"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

const password = "pässword"

var credentials = sync.OnceValue(func() (u auth.User) {
	if err := u.SetPassword(password); err != nil {
		panic(err)
	}
	return u
})

// usersFile has a reader and a writer of the tables whose names start with t, and an outsider.
func usersFile(tb testing.TB) string {
	path := filepath.Join(tb.TempDir(), "users.json")
	require.NoError(tb, auth.Edit(path, func(l *auth.List) error {
		for _, u := range []auth.User{{Name: "reader", Read: []string{"t"}}, {Name: "writer", Write: []string{"t"}}, {Name: "outsider", Write: []string{"x"}}} {
			u.SHA256, u.SHA512 = credentials().SHA256, credentials().SHA512
			l.Put(&u)
		}
		return nil
	}))
	return path
}

// A guardedNode has users, and TLS if trust is set.
type guardedNode struct {
	*node
	trust *tls.Config
}

func startGuarded(tb testing.TB, encrypted bool, l limits) (n guardedNode) {
	opts := Options{UsersFile: usersFile(tb)}
	if encrypted {
		certificate, err := tls.LoadX509KeyPair(testutil.Certificate(tb))
		require.NoError(tb, err)
		opts.TLS, n.trust = &tls.Config{Certificates: []tls.Certificate{certificate}}, &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
		n.trust.RootCAs.AddCert(certificate.Leaf)
	}
	s, err := store.Open(tb.TempDir(), nil)
	require.NoError(tb, err)
	n.node = serveWith(tb, s, l, opts)
	return n
}

// logIn uses PLAIN, so the node must have TLS.
func (n guardedNode) logIn(user string) *wire {
	w := &wire{tls.Client(n.dial(), n.trust), n.tb}
	w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	require.Zero(n.tb, w.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + user + "\x00" + password)}).(*kmsg.SASLAuthenticateResponse).ErrorCode)
	return w
}

func TestEachMechanismTakesOnlyTheRightPassword(t *testing.T) {
	mechanisms := func(user, pass string) []sasl.Mechanism {
		salted := scram.Auth{User: user, Pass: pass}
		return []sasl.Mechanism{salted.AsSha256Mechanism(), salted.AsSha512Mechanism(), plain.Auth{User: user, Pass: pass}.AsMechanism()}
	}
	for _, encrypted := range []bool{false, true} {
		n := startGuarded(t, encrypted, defaultLimits)
		value := strings.Repeat("large enough to be sent from its file ", 10_000)
		put(t, n.table("t", nil), "k", value)
		for i, right := range mechanisms("reader", password) {
			ping := func(m sasl.Mechanism) error {
				return newClient(t, n.address, kgo.SASL(m), kgo.DialTLSConfig(n.trust)).Ping(patientContext(t))
			}
			if right.Name() == "PLAIN" && !encrypted {
				assert.ErrorIs(t, ping(right), kerr.UnsupportedSaslMechanism)
				continue
			}
			assert.Equal(t, value, string(consume(t, n.address, "t", 1, kgo.SASL(right), kgo.DialTLSConfig(n.trust))[0].Value))
			wrong, unknown := ping(mechanisms("reader", "wrong")[i]), ping(mechanisms("unknown", password)[i])
			assert.ErrorIs(t, wrong, kerr.SaslAuthenticationFailed)
			assert.EqualError(t, unknown, wrong.Error())
		}
	}
}

func TestHandshakeOfVersionZeroIsFollowedByBareMessages(t *testing.T) {
	n := startGuarded(t, true, defaultLimits)
	for pass, right := range map[string]bool{password: true, "wrong": false} {
		w, message := &wire{tls.Client(n.dial(), n.trust), t}, "\x00reader\x00"+pass
		w.ask(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		r := &kmsg.MetadataRequest{Version: 1}
		w.write(slices.Concat(be.AppendUint32(nil, uint32(len(message))), []byte(message), frameOf(r)))
		_, err := w.readFrame(nil)
		require.Equal(t, right, err == nil)
		if right {
			w.answerTo(r)
		}
	}
}

func TestStrangerGetsNothingAndHoldsLittle(t *testing.T) {
	l := defaultLimits
	l.login, l.transfer = time.Hour, time.Hour
	n := startGuarded(t, false, l)
	n.table("t", nil)
	for _, r := range samples() {
		a := apis[slices.IndexFunc(apis, func(a api) bool { return int16(a.key) == r.Key() })]
		if checkAnonymous(a.key, 0) == nil {
			require.Contains(t, []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}, a.key)
			continue
		}
		r.SetVersion(a.most)
		w := n.dial()
		w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-256"})
		w.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=writer,r=nonce")})
		w.write(frameOf(r))
		w.requireClosed()
	}
	w := n.dial()
	w.write(claiming(maxLoginBytes, frameOf(kmsg.NewPtrSASLAuthenticateRequest())))
	w.requireClosed()

	l.login = 20 * time.Millisecond
	startGuarded(t, false, l).dial().requireClosed()
	startGuarded(t, true, l).dial().requireClosed()
}

func TestSilentStrangersKeepNoUserOut(t *testing.T) {
	l := defaultLimits
	l.strangers, l.login, l.loginGrace = 2, time.Hour, 0
	n := startGuarded(t, true, l)
	before := n.logIn("reader")
	before.requireOpen()
	oldest := n.dial()
	for range 5 {
		n.dial()
	}
	n.logIn("reader").requireOpen()
	oldest.requireClosed()
	before.requireOpen()
}

// errorCodes returns all in a response that are not 0.
func errorCodes(v reflect.Value) (codes []int16) {
	switch v.Kind() {
	case reflect.Pointer:
		return errorCodes(v.Elem())
	case reflect.Struct:
		if code := v.FieldByName("ErrorCode"); code.IsValid() && code.Int() != 0 {
			return []int16{int16(code.Int())}
		}
		for i := range v.NumField() {
			codes = append(codes, errorCodes(v.Field(i))...)
		}
	case reflect.Slice:
		for i := range v.Len() {
			codes = append(codes, errorCodes(v.Index(i))...)
		}
	}
	return codes
}

// TestRightsHoldForEveryRequest sends each sample about table t, and so covers any request that is added.
func TestRightsHoldForEveryRequest(t *testing.T) {
	changes := []kmsg.Key{
		kmsg.Produce, kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.DeleteRecords, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs,
	}
	reads := []kmsg.Key{kmsg.Fetch, kmsg.ListOffsets, kmsg.DescribeConfigs, kmsg.DescribeTopicPartitions, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.Metadata}
	n := startGuarded(t, true, defaultLimits)
	table := n.table("t", &store.Config{KeepHistory: true})
	put(t, table, "a", "1")
	put(t, table, "b", strings.Repeat("2", 100))
	refused := func(w *wire, key kmsg.Key) bool {
		r := samples()[slices.IndexFunc(samples(), func(r kmsg.Request) bool { return r.Key() == int16(key) })]
		r.SetVersion(apis[slices.IndexFunc(apis, func(a api) bool { return a.key == key })].most)
		switch r := r.(type) {
		case *kmsg.MetadataRequest:
			r.Topics = r.Topics[:1]
		case *kmsg.CreateTopicsRequest:
			r.Topics[0].Topic = "t2"
		}
		return slices.Contains(errorCodes(reflect.ValueOf(w.ask(r))), kerr.TopicAuthorizationFailed.Code)
	}
	reader, writer, outsider := n.logIn("reader"), n.logIn("writer"), n.logIn("outsider")
	for _, key := range slices.Concat(reads, changes) {
		assert.True(t, refused(outsider, key), key.Name())
	}
	for _, key := range slices.Concat(reads, changes) {
		assert.Equal(t, slices.Contains(changes, key), refused(reader, key), key.Name())
	}
	reader.ask(&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t3")}}})
	tables, err := n.store.Tables()
	require.NoError(t, err)
	assert.Equal(t, []store.TableInfo{{Name: "t", Partitions: []int{0}}}, tables)
	assert.Equal(t, [2]int64{0, 2}, [2]int64{table.Stats().StartOffset, table.Stats().EndOffset})

	id := reader.ask(&kmsg.MetadataRequest{Version: 12}).(*kmsg.MetadataResponse).Topics[0].TopicID
	assert.Empty(t, outsider.ask(&kmsg.MetadataRequest{Version: 12}).(*kmsg.MetadataResponse).Topics)
	assert.Nil(t, outsider.ask(&kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: id}}}).(*kmsg.MetadataResponse).Topics[0].Topic)
	assert.Empty(t, outsider.ask(&kmsg.DescribeLogDirsRequest{}).(*kmsg.DescribeLogDirsResponse).Dirs[0].Topics)
	assert.Empty(t, outsider.ask(&kmsg.DescribeTopicPartitionsRequest{}).(*kmsg.DescribeTopicPartitionsResponse).Topics)
	assert.Empty(t, outsider.ask(&kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).Groups)
	assert.Equal(t, kerr.GroupAuthorizationFailed.Code, outsider.ask(joinOf("h")).(*kmsg.JoinGroupResponse).ErrorCode)
	byID := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}}
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, reader.ask(byID).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
	for _, key := range changes {
		assert.False(t, refused(writer, key), key.Name())
	}
}

func TestRemovedUserLosesItsConnection(t *testing.T) {
	n := startGuarded(t, true, defaultLimits)
	removed, kept := n.logIn("reader"), n.logIn("writer")
	require.NoError(t, auth.Edit(n.opts.UsersFile, func(l *auth.List) error { l.Remove("reader"); return nil }))
	require.Eventually(t, func() bool {
		removed.write(frameOf(kmsg.NewPtrApiVersionsRequest()))
		_, err := removed.readFrame(nil)
		return err != nil
	}, patience, 20*time.Millisecond)
	kept.requireOpen()
}

func TestFileCutShortUnderACopyCostsOnlyTheConnection(t *testing.T) {
	n := startNode(t)
	put(t, n.table("t", nil), "k", strings.Repeat("v", 1<<20))
	f := &fetchRequest{maxBytes: 1 << 20, topics: []fetchTopic{{"t", []fetchPartition{{maxBytes: 1 << 20}}}}}
	c := newConn(n.Server, &script{})
	c.gather(f)
	defer f.release()
	pieces := f.topics[0].partitions[0].pieces
	if pieces[0].segment == nil {
		t.Skip("the active segment is not mapped on this system")
	}
	path := filepath.Join(n.dir, "t-0", "00000000000000000000.log")
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.Truncate(path, 0))
	assert.Error(t, c.write([]piece{{bytes: []byte("head")}, pieces[0]}))
	require.NoError(t, os.WriteFile(path, whole, 0o600))
}

func TestAdvertisedAddressIsWhatClientsAreTold(t *testing.T) {
	s, err := store.Open(t.TempDir(), nil)
	require.NoError(t, err)
	w := serveWith(t, s, defaultLimits, Options{Advertise: "db.example.com:19092"}).dial()
	broker := w.ask(&kmsg.MetadataRequest{}).(*kmsg.MetadataResponse).Brokers[0]
	coordinator := w.ask(&kmsg.FindCoordinatorRequest{}).(*kmsg.FindCoordinatorResponse)
	assert.Equal(t, Endpoint{"db.example.com", 19092}, Endpoint{broker.Host, broker.Port})
	assert.Equal(t, Endpoint{"db.example.com", 19092}, Endpoint{coordinator.Host, coordinator.Port})
	for _, bad := range []string{"host", ":1", "host:0", "host:65536", "host:http", "[::]:1", "PLAINTEXT://host:1"} {
		_, err := ParseEndpoint(bad)
		assert.ErrorIs(t, err, store.ErrInvalid, bad)
	}
}

func TestOnlyTLSWithUsersIsSafeOffLoopback(t *testing.T) {
	elsewhere := &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} // It is only compared.
	for opts, allowed := range map[Options]bool{
		{}: false, {TLS: new(tls.Config)}: false, {UsersFile: "f"}: false, {TLS: new(tls.Config), UsersFile: "f"}: true, {AllowRemote: true}: true,
	} {
		assert.Equal(t, allowed, opts.checkListener(elsewhere) == nil)
	}
}

// FuzzLogin sends bytes that know no password. Whatever they are, the client must stay anonymous.
func FuzzLogin(f *testing.F) {
	for _, mechanism := range auth.Mechanisms(true) {
		for version := range int16(2) {
			frames := frameOf(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism})
			for _, message := range []string{"n,,n=reader,r=nonce", "c=biws,r=nonce,p=AAAA"} {
				if version == 0 {
					frames = append(be.AppendUint32(frames, uint32(len(message))), message...)
				} else {
					frames = append(frames, frameOf(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(message)})...)
				}
			}
			f.Add(append(frames, frameOf(&kmsg.MetadataRequest{})...))
		}
	}
	var log testutil.Output
	m := openSimulated(f, simfs.New(1))
	defer m.Close()
	s, err := New(m, Options{UsersFile: usersFile(f), Logger: hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Error})})
	require.NoError(f, err)
	s.limits.loginPause = 0
	f.Fuzz(func(t *testing.T, sent []byte) {
		c := s.admit(&script{sent: bytes.NewReader(sent)})
		c.serve(t.Context())
		require.True(t, c.anonymous())
		require.Empty(t, log.String())
		require.Zero(t, s.memory.used.Load())
	})
}
