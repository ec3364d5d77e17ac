package cluster

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/format/settings"
)

const (
	policy         = "cleanup.policy"
	retentionTime  = "retention.ms"
	retentionBytes = "retention.bytes"

	forever time.Duration = math.MaxInt64
)

// checkSupported refuses the settings that mean nothing where durable is "replicated".
func checkSupported(s settings.Settings) error {
	if s.FlushRecords != 0 || s.FlushInterval != 0 {
		return fmt.Errorf("%w: on a Kafka cluster a write always waits for the in-sync replicas; "+
			"remove flush.messages (FlushRecords) and flush.ms (FlushInterval)", errors.ErrUnsupported)
	}
	return nil
}

func expires(s *settings.Settings) bool {
	return s.RetentionTime > 0 && s.RetentionTime != forever || s.RetentionBytes > 0
}

// topicProperties spells out every setting, so that no default of the brokers can expire a key.
func topicProperties(s settings.Settings) map[string]string {
	if s.RetentionTime == forever {
		s.RetentionTime = 0 // One meaning must have one spelling, or sameTopic would see a change.
	}
	p := s.Properties()
	delete(p, "flush.messages")
	delete(p, "flush.ms")
	if p[policy] == "compact" {
		p[policy] = "compact,delete" // Nothing expires, but Kafka then allows trimming.
	}
	if s.Compression == "" || s.Compression == "none" {
		p["compression.type"] = "producer"
	}
	for _, name := range []string{"segment.ms", "max.compaction.lag.ms"} {
		if p[name] == "0" {
			p[name] = "1" // Kafka's least
		}
	}
	return p
}

// sameTopic reports whether two settings make the same topic.
func sameTopic(a, b settings.Settings) bool {
	return maps.Equal(topicProperties(a), topicProperties(b))
}

// changes returns the properties to set. It leaves alone what is right already, such as the
// compact-only policy that Kafka Connect insists on.
func changes(from, to settings.Settings) map[string]string {
	old, changed := topicProperties(from), topicProperties(to)
	// A compact-only topic has a retention that it ignores, so these three are set together.
	together := old[policy] != changed[policy] || old[retentionTime] != changed[retentionTime] ||
		old[retentionBytes] != changed[retentionBytes]
	maps.DeleteFunc(changed, func(name, value string) bool {
		return old[name] == value && (!together || name != policy && name != retentionTime && name != retentionBytes)
	})
	return changed
}

// fromProperties is the inverse of topicProperties, with zero for each default. A value that a table
// cannot have, such as a tiny segment, gives way to the default.
func fromProperties(topic map[string]string) (s settings.Settings) {
	for name, usual := range topicProperties(settings.Settings{}) {
		if value, ok := topic[name]; ok && value != usual && name != policy {
			_ = s.Set(name, value) // An error leaves s as it was.
		}
	}
	s.KeepHistory = !strings.Contains(topic[policy], "compact")
	if !strings.Contains(topic[policy], "delete") {
		s.RetentionTime, s.RetentionBytes = 0, 0
	}
	if s.RetentionTime == forever {
		s.RetentionTime = 0
	}
	if s.Compression == "none" {
		s.Compression = ""
	}
	if s.Validate() != nil {
		s.MaxCompactionLag = 0
	}
	return s
}
