package server

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

const (
	policyName      = "cleanup.policy"
	compressionName = "compression.type"
	// maxConfigBytes keeps what a client states within the room that a table's metadata has for it.
	maxConfigBytes = 200
)

// topicDefaults keep every record, as someone who names no cleanup.policy expects of a topic.
var topicDefaults = settings.Settings{KeepHistory: true}

// A foreignSetting is one that Kafka has and the engine lacks. It is stored only to be read back.
type foreignSetting struct {
	standard string
	// valid checks the value of a setting that changes nothing here. It is nil for one that would, and
	// so can only have its standard value.
	valid func(string) bool
}

func isBool(value string) bool { return value == "true" || value == "false" }
func isText(string) bool       { return true }

func isInteger(value string) bool {
	_, err := strconv.ParseInt(value, 10, 64)
	return err == nil
}

var foreignSettings = map[string]foreignSetting{
	"max.decompressed.message.bytes":  {standard: "2147483639"},
	"message.timestamp.after.max.ms":  {standard: strconv.FormatInt(batch.MaxLead.Milliseconds(), 10)},
	"message.timestamp.before.max.ms": {standard: "9223372036854775807"},
	"message.timestamp.type":          {standard: "CreateTime"},
	"min.insync.replicas":             {standard: "1"},
	"remote.storage.enable":           {standard: "false"},

	// One node has no elections and no replication.
	"follower.replication.throttled.replicas": {"", isText},
	"leader.replication.throttled.replicas":   {"", isText},
	"unclean.leader.election.enable":          {"false", isBool},
	// These count only with remote storage, or with share groups.
	"errors.deadletterqueue.group.enable": {"false", isBool},
	"local.retention.bytes":               {"-2", isInteger},
	"local.retention.ms":                  {"-2", isInteger},
	"remote.copy.lag.bytes":               {"-1", isInteger},
	"remote.copy.lag.ms":                  {"0", isInteger},
	"remote.log.copy.disable":             {"false", isBool},
	"remote.log.delete.on.disable":        {"false", isBool},
	// These tune a broker, and no client can tell.
	"compression.gzip.level":        {"-1", isInteger},
	"compression.lz4.level":         {"9", isInteger},
	"compression.zstd.level":        {"3", isInteger},
	"file.delete.delay.ms":          {"60000", isInteger},
	"message.downconversion.enable": {"true", isBool},
	"message.format.version":        {"3.0-IV1", isText},
	"preallocate":                   {"false", isBool},
}

// configs are the settings that a topic has of its own, by their Kafka names.
//
// The engine's settings cannot say all that these do: a foreign setting, a retention that "compact"
// leaves idle, a default that was spelled out. So a table keeps both.
type configs map[string]string

// set checks one setting, and stores it as Kafka would spell it.
func (cs configs) set(name string, given *string) error {
	if given == nil || len(*given) > maxConfigBytes {
		return refuse(kerr.InvalidConfig, "%.100s needs a value of up to %d bytes", name, maxConfigBytes)
	}
	name, value := strings.ToLower(strings.TrimSpace(name)), strings.TrimSpace(*given)
	switch foreign, isForeign := foreignSettings[name]; {
	case !isForeign:
		s := topicDefaults
		if err := s.Set(name, value); err != nil {
			return refuse(kerr.InvalidConfig, "%v", err)
		}
		value = spelled(s, name, value)
	case foreign.valid == nil && value != foreign.standard:
		return refuse(kerr.InvalidConfig, "foldlog cannot keep the promise of %s=%s; it can only be %s", name, value, foreign.standard)
	case foreign.valid != nil && !foreign.valid(strings.ToLower(value)):
		return refuse(kerr.InvalidConfig, "%s is %q; give a value such as %s", name, value, foreign.standard)
	}
	cs[name] = value
	return nil
}

// spelled turns a value that s has taken, such as 7d, into one that Kafka's tools can parse.
func spelled(s settings.Settings, name, value string) string {
	value = strings.ToLower(value)
	switch {
	case name == policyName:
		return strings.Trim(strings.ReplaceAll(value, " ", ""), "[]")
	case name == compressionName && value == "uncompressed":
		return value
	}
	return propertiesOf(s)[name]
}

func propertiesOf(s settings.Settings) configs {
	values := s.Properties()
	if s.Codec() == batch.None {
		values[compressionName] = "producer" // This is Kafka's name for it: a client's batch keeps its codec.
	}
	return values
}

// foreign returns those that are foreign, or else those that are not.
func (cs configs) foreign(wanted bool) configs {
	picked := configs{}
	for name, value := range cs {
		if _, isForeign := foreignSettings[name]; isForeign == wanted {
			picked[name] = value
		}
	}
	return picked
}

// settings returns what the engine is to make of them.
func (cs configs) settings() (settings.Settings, error) {
	s := topicDefaults
	err := s.SetAll(cs.foreign(false))
	if err = cmp.Or(err, s.Validate()); err != nil {
		return s, refuse(kerr.InvalidConfig, "%v", err)
	}
	return s, nil
}

// configsOf returns what a client has stated, unless the table has been configured in another way
// since. Then it takes the policy, and whatever is not the default, to be the topic's own.
func configsOf(meta *logmeta.Meta) configs {
	cs, actual := configs{}, propertiesOf(meta.Settings)
	if s, err := configs(meta.Stated).settings(); err == nil && s == meta.Settings {
		maps.Copy(cs, meta.Stated)
	} else {
		cs = configs(meta.Stated).foreign(true)
		for name, standard := range propertiesOf(topicDefaults) {
			if actual[name] != standard {
				cs[name] = actual[name]
			}
		}
	}
	cs[policyName] = cmp.Or(cs[policyName], actual[policyName])
	return cs
}

// allows reports whether the policy has a part, which is "compact" or "delete".
func (cs configs) allows(part string) bool {
	return slices.Contains(strings.Split(cs[policyName], ","), part)
}

// describe lists every setting, with its default where the topic has none of its own.
func (cs configs) describe() (list []kmsg.DescribeConfigsResponseResourceConfig) {
	values := propertiesOf(topicDefaults)
	for name, foreign := range foreignSettings {
		values[name] = foreign.standard
	}
	maps.Copy(values, cs)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		config := kmsg.DescribeConfigsResponseResourceConfig{Name: name, Value: new(values[name]), Source: kmsg.ConfigSourceDynamicTopicConfig}
		if _, own := cs[name]; !own {
			config.IsDefault, config.Source = true, kmsg.ConfigSourceDefaultConfig
		}
		list = append(list, config)
	}
	return list
}

// apply makes one change of an IncrementalAlterConfigs request.
func (cs configs) apply(change kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	switch change.Op {
	case kmsg.IncrementalAlterConfigOpSet:
		return cs.set(change.Name, change.Value)
	case kmsg.IncrementalAlterConfigOpDelete:
		_, isForeign := foreignSettings[change.Name]
		if _, isOurs := topicDefaults.Properties()[change.Name]; !isOurs && !isForeign {
			return refuse(kerr.InvalidConfig, "there is no setting %.100q", change.Name)
		}
		delete(cs, change.Name)
		return nil
	case kmsg.IncrementalAlterConfigOpAppend, kmsg.IncrementalAlterConfigOpSubtract:
		return cs.editList(change)
	}
	return refuse(kerr.InvalidRequest, "there is no operation %d on a setting", change.Op)
}

func (cs configs) editList(change kmsg.IncrementalAlterConfigsRequestResourceConfig) error {
	if change.Value == nil || change.Name != policyName && !strings.HasSuffix(change.Name, ".throttled.replicas") {
		return refuse(kerr.InvalidConfig, "%.100s is not a list, or no items are given; set it instead", change.Name)
	}
	split := func(list string) []string {
		return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
	}
	named := split(*change.Value)
	items := slices.DeleteFunc(split(cs[change.Name]), func(item string) bool { return slices.Contains(named, item) })
	if change.Op == kmsg.IncrementalAlterConfigOpAppend {
		items = append(items, named...)
	}
	return cs.set(change.Name, new(strings.Join(items, ",")))
}
