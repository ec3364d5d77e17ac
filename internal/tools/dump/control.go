package dump

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// The other types of control record.
const (
	leaderChange = batch.CommitMarker + 1 + iota
	snapshotHeader
	snapshotFooter
	kraftVersion
	kraftVoters
)

var errControl = fmt.Errorf("%w: a control record does not fit its type", batch.ErrMalformed)

// control returns the end of a control record's line.
func control(r *batch.Record) (string, error) {
	kind, ok := r.ControlType()
	if !ok {
		return "", errControl
	}
	m := &message{kbin.Reader{Src: r.Value}}
	var text string
	switch version := m.Int16(); kind {
	case batch.AbortMarker:
		text = fmt.Sprintf(" endTxnMarker: ABORT coordinatorEpoch: %d", m.Int32())
	case batch.CommitMarker:
		text = fmt.Sprintf(" endTxnMarker: COMMIT coordinatorEpoch: %d", m.Int32())
	case leaderChange:
		voter := func() string { return m.electedVoter(version) }
		text = fmt.Sprintf(` LeaderChange: {"version":%d,"leaderId":%d,"voters":%s,"grantingVoters":%s}`,
			version, m.Int32(), m.list(voter), m.list(voter))
	case snapshotHeader:
		text = fmt.Sprintf(` SnapshotHeader {"version":%d,"lastContainedLogTimestamp":%d}`, version, m.Int64())
	case snapshotFooter:
		text = fmt.Sprintf(` SnapshotFooter {"version":%d}`, version)
	case kraftVersion:
		text = fmt.Sprintf(` KRaftVersion {"version":%d,"kRaftVersion":%d}`, version, m.Int16())
	case kraftVoters:
		text = fmt.Sprintf(` KRaftVoters {"version":%d,"voters":%s}`, version, m.list(m.voter))
	default:
		return fmt.Sprintf(" controlType: UNKNOWN(%d)", kind), nil
	}
	if !m.Ok() {
		return "", errControl
	}
	return text, nil
}

// A message turns the parts of a control record's value into the JSON that Kafka makes of them.
type message struct{ kbin.Reader }

func (m *message) list(item func() string) string {
	var items []string
	for n := m.CompactArrayLen(); n > 0 && m.Ok(); n-- {
		items = append(items, item())
		m.skipTags()
	}
	return "[" + strings.Join(items, ",") + "]"
}

func (m *message) skipTags() {
	for n := m.Uvarint(); n > 0 && m.Ok(); n-- {
		m.Uvarint()
		m.Span(int(m.Uvarint()))
	}
}

func (m *message) uuid() string { return base64.RawURLEncoding.EncodeToString(m.Span(16)) }

func (m *message) electedVoter(version int16) string {
	if version == 0 {
		return fmt.Sprintf(`{"voterId":%d}`, m.Int32())
	}
	return fmt.Sprintf(`{"voterId":%d,"voterDirectoryId":%q}`, m.Int32(), m.uuid())
}

func (m *message) voter() string {
	defer m.skipTags() // those of the feature
	return fmt.Sprintf(`{"voterId":%d,"voterDirectoryId":%q,"endpoints":%s,`+
		`"kRaftVersionFeature":{"minSupportedVersion":%d,"maxSupportedVersion":%d}}`,
		m.Int32(), m.uuid(), m.list(m.endpoint), m.Int16(), m.Int16())
}

func (m *message) endpoint() string {
	return fmt.Sprintf(`{"name":%q,"host":%q,"port":%d}`, m.CompactString(), m.CompactString(), m.Uint16())
}
