package settings

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// A property is one setting under its Kafka name.
type property struct {
	name, field string
	set         func(s *Settings, value string) error
	get         func(s *Settings) string
	check       func(s *Settings) error
}

const (
	policy = "cleanup.policy"
	// Kafka spells "none" as -1 for retention, and as the largest number elsewhere.
	noneIsMinusOne = "-1"
	noneIsLargest  = "9223372036854775807"
)

var properties = []property{
	span("retention.ms", "RetentionTime", noneIsMinusOne, func(s *Settings) *time.Duration { return &s.RetentionTime }),
	size("retention.bytes", "RetentionBytes", noneIsMinusOne, 1, math.MaxInt64, func(s *Settings) *int64 { return &s.RetentionBytes }),
	size("segment.bytes", "SegmentBytes", "", minSegmentBytes, math.MaxInt32, func(s *Settings) *int64 { return &s.SegmentBytes }),
	span("segment.ms", "SegmentAge", "", func(s *Settings) *time.Duration { return &s.SegmentAge }),
	span("segment.jitter.ms", "SegmentJitter", "0", func(s *Settings) *time.Duration { return &s.SegmentJitter }),
	size("segment.index.bytes", "IndexBytes", "", minIndexBytes, math.MaxInt32, func(s *Settings) *int64 { return &s.IndexBytes }),
	size("index.interval.bytes", "IndexInterval", "", 1, math.MaxInt32, func(s *Settings) *int64 { return &s.IndexInterval }),
	size("flush.messages", "FlushRecords", noneIsLargest, 1, math.MaxInt64, func(s *Settings) *int64 { return &s.FlushRecords }),
	span("flush.ms", "FlushInterval", noneIsLargest, func(s *Settings) *time.Duration { return &s.FlushInterval }),
	span("min.compaction.lag.ms", "MinCompactionLag", "0", func(s *Settings) *time.Duration { return &s.MinCompactionLag }),
	span("max.compaction.lag.ms", "MaxCompactionLag", noneIsLargest, func(s *Settings) *time.Duration { return &s.MaxCompactionLag }),
	span("delete.retention.ms", "TombstoneRetention", "", func(s *Settings) *time.Duration { return &s.TombstoneRetention }),
	size("max.message.bytes", "MaxBatchBytes", "", 1, math.MaxInt32, func(s *Settings) *int64 { return &s.MaxBatchBytes }),
	{"min.cleanable.dirty.ratio", "MinDirtyRatio", setRatio, getRatio, checkRatio},
	{"compression.type", "Compression", setCompression, func(s *Settings) string { return s.Compression }, checkCompression},
	{policy, "KeepHistory", setPolicy, getPolicy, func(*Settings) error { return nil }},
}

// Set changes one setting by its Kafka name. After an error s is unchanged.
func (s *Settings) Set(name, value string) error {
	name, value = plainName(name), strings.TrimSpace(value)
	i := slices.IndexFunc(properties, func(p property) bool { return p.name == name })
	if i < 0 {
		return fmt.Errorf("%w: there is no setting %q; the settings are %s",
			errs.ErrInvalid, name, strings.Join(slices.Sorted(maps.Keys(s.Properties())), ", "))
	}
	next := *s
	err := properties[i].set(&next, value)
	if err == nil {
		full := next.WithDefaults()
		err = properties[i].check(&full)
	}
	if err != nil {
		return fmt.Errorf("%w: %s %w", errs.ErrInvalid, name, err)
	}
	*s = next
	return nil
}

func plainName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// SetAll is Set for several settings. The policy goes last: beside "compact", Kafka ignores a
// retention, and taking it would expire keys.
func (s *Settings) SetAll(values map[string]string) error {
	var first, last []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if plainName(name) == policy {
			last = append(last, name)
		} else {
			first = append(first, name)
		}
	}
	for _, name := range append(first, last...) {
		if err := s.Set(name, values[name]); err != nil {
			return err
		}
	}
	return nil
}

// Properties returns every setting by its Kafka name, with a value that Set and Kafka both take.
func (s Settings) Properties() map[string]string {
	s = s.WithDefaults()
	all := make(map[string]string, len(properties))
	for _, p := range properties {
		all[p.name] = p.get(&s)
	}
	return all
}

// span describes a duration. none is Kafka's spelling of our zero, if it has one.
func span(name, field, none string, at func(*Settings) *time.Duration) property {
	p := number(name, field, none, at, parseDuration)
	p.check = func(s *Settings) error {
		if *at(s) < 0 {
			return fmt.Errorf("is %v; it cannot be negative", *at(s))
		}
		return nil
	}
	p.get = func(s *Settings) string {
		switch d := *at(s); d {
		case 0:
			return none
		case math.MaxInt64:
			return noneIsLargest
		default:
			return strconv.FormatInt(d.Milliseconds(), 10)
		}
	}
	return p
}

// size describes a number of bytes or of records.
func size(name, field, none string, least, most int64, at func(*Settings) *int64) property {
	p := number(name, field, none, at, parseSize)
	p.check = func(s *Settings) error {
		if n := *at(s); n != 0 && (n < least || n > most) {
			return fmt.Errorf("is %d; it must be from %d to %d", n, least, most)
		}
		return nil
	}
	p.get = func(s *Settings) string {
		if *at(s) == 0 {
			return none
		}
		return strconv.FormatInt(*at(s), 10)
	}
	return p
}

func number[T ~int64](name, field, none string, at func(*Settings) *T, parse func(string) (T, error)) property {
	return property{name: name, field: field, set: func(s *Settings, value string) error {
		if none != "" && (value == none || strings.EqualFold(value, "none")) {
			*at(s) = 0
			return nil
		}
		n, err := parse(value)
		if n == 0 && none != "0" {
			n = 1 // Our zero would mean the default or none; one byte or nanosecond acts as Kafka's zero.
		}
		*at(s) = n
		return err
	}}
}

func setRatio(s *Settings, value string) error {
	number, percent := strings.CutSuffix(value, "%")
	ratio, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil {
		return fmt.Errorf("is %q; give a number from 0 to 1, such as 0.5", value)
	}
	if percent {
		ratio /= 100
	}
	s.MinDirtyRatio = ratio
	if ratio == 0 {
		s.MinDirtyRatio = math.SmallestNonzeroFloat64
	}
	return nil
}

func getRatio(s *Settings) string {
	if s.MinDirtyRatio == math.SmallestNonzeroFloat64 {
		return "0"
	}
	return strconv.FormatFloat(s.MinDirtyRatio, 'f', -1, 64)
}

func checkRatio(s *Settings) error {
	if s.MinDirtyRatio >= 0 && s.MinDirtyRatio <= 1 {
		return nil
	}
	return fmt.Errorf("is %v; it must be from 0 to 1", s.MinDirtyRatio)
}

func setCompression(s *Settings, value string) error {
	s.Compression = strings.ToLower(value)
	if s.Compression == "uncompressed" || s.Compression == "producer" {
		s.Compression = batch.None.String()
	}
	return nil
}

func checkCompression(s *Settings) error {
	if _, ok := batch.CodecNamed(s.Compression); !ok {
		return fmt.Errorf("is %q; use none, gzip, snappy, lz4 or zstd", s.Compression)
	}
	return nil
}

// setPolicy takes "compact" to mean that nothing expires, as Kafka does.
func setPolicy(s *Settings, value string) error {
	switch strings.ToLower(strings.Trim(strings.ReplaceAll(value, " ", ""), "[]")) {
	case "delete":
		s.KeepHistory = true
	case "compact":
		s.KeepHistory, s.RetentionTime, s.RetentionBytes = false, 0, 0
	case "compact,delete", "delete,compact":
		s.KeepHistory = false
	default:
		return errors.New("is " + strconv.Quote(value) + "; use compact, delete or compact,delete")
	}
	return nil
}

func getPolicy(s *Settings) string {
	switch {
	case s.KeepHistory:
		return "delete"
	case s.RetentionTime > 0 || s.RetentionBytes > 0:
		return "compact,delete"
	}
	return "compact"
}
