package recordline

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func TestEachKindOfRecordHasOneExactLine(t *testing.T) {
	deep := strings.Repeat("[", 1000) + strings.Repeat("]", 1000)
	value := func(text string) store.Record { return store.Record{Key: "k", Value: []byte(text)} }
	for want, r := range map[string]store.Record{
		`"key":"k","value":{"state": "paid"}`: value(`{"state": "paid"}`),
		`"key":"k","value":[1.50]`:            value(`[1.50]`),
		`"key":"k","value":" {}"`:             value(` {}`),
		`"key":"k","value":"{\n}"`:            value("{\n}"),
		`"key":"k","value":"{}{}"`:            value("{}{}"),
		`"key":"k","value":"12"`:              value(`12`),
		`"key":"k","value":"<é>\u0000"`:       value("<é>\x00"),
		`"key":"k","value":""`:                value(""),
		`"key":"k","value":"` + deep + `"`:    value(deep),
		`"key":"k","value_base64":"WyL/Il0="`: value("[\"\xff\"]"),
		`"key_base64":"/w==","deleted":true`:  {Key: "\xff", Deleted: true},
		`"key":null,"value":"v"`:              {NoKey: true, Value: []byte("v")},
		`"key":"k","deleted":true,"headers":[{"key":"a","value":null},{"key":"a","value":""},{"key_base64":"/g==","value_base64":"/w=="}]`: {
			Key: "k", Deleted: true, Headers: []store.Header{{Key: "a"}, {Key: "a", Value: []byte{}}, {Key: "\xfe", Value: []byte{0xff}}},
		},
	} {
		r.Time = time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC)
		line := Append(nil, r, NoPartition, nil)
		require.Equal(t, `{"offset":0,"time":"2026-03-01T09:30:00.000Z",`+want+`}`, string(line))
		back, err := Decode(line)
		require.NoError(t, err)
		require.Equal(t, r, back)
	}
}

func TestTimesBeyondTheCalendarAreMilliseconds(t *testing.T) {
	r := store.Record{Offset: 7, Key: "k", Deleted: true, Time: time.UnixMilli(-1 << 50)}
	line := Append(nil, r, 2, nil)
	require.Equal(t, `{"partition":2,"offset":7,"time":-1125899906842624,"key":"k","deleted":true}`, string(line))
	back, err := Decode(line)
	require.NoError(t, err)
	require.Equal(t, r.Time, back.Time)
}

func TestDoubtfulLinesAreRefused(t *testing.T) {
	for line, want := range map[string]string{
		`{"key":"k"}`:                                         `exactly one of "value"`,
		`{"key":"k","value":"v","deleted":true}`:              `exactly one of "value"`,
		`{"key":"k","key_base64":"aw==","value":"v"}`:         `exactly one of "key"`,
		`{"key":7,"value":"v"}`:                               `must be a string`,
		`{"key":"k","value":null}`:                            `a delete is written`,
		`{"key":"k","value_base64":"!"}`:                      `illegal base64`,
		`{"key":"k","value":"v","time":"today"}`:              `not a time`,
		`{"key":"k","value":"v","headers":[["a","b"]]}`:       `must be a list of`,
		`{"key":"k","value":"v","headers":[{"value":"b"}]}`:   `must be a list of`,
		`{"key":"k","value":"v","colour":"would be dropped"}`: `has the field "colour"`,
	} {
		_, err := Decode([]byte(line))
		require.ErrorContains(t, err, want, line)
	}
}

func TestMsgPackIsShownInStoredOrder(t *testing.T) {
	packed, err := msgpack.Marshal(struct {
		Z     uint64
		A     []any
		At    time.Time
		Raw   []byte
		ByInt map[int]float64
	}{math.MaxUint64, []any{nil, true, -1.5, "é"}, time.Unix(1e9, 0), []byte{1, 2}, map[int]float64{7: math.Inf(1)}})
	require.NoError(t, err)
	shown, err := MsgPackToJSON(packed)
	require.NoError(t, err)
	require.Equal(t, `{"Z":18446744073709551615,"A":[null,true,-1.5,"é"],"At":"2001-09-09T01:46:40Z","Raw":"AQI=","ByInt":{"7":"+Inf"}}`, string(shown))

	for _, other := range [][]byte{nil, []byte(`{"a":1}`), packed[:20], {0xdd, 0xff, 0xff, 0xff, 0xff}, bytes.Repeat([]byte{0x91}, 1<<20)} {
		_, err := MsgPackToJSON(other)
		require.ErrorContains(t, err, "not msgpack")
	}
}

func TestAFalseLengthInMsgPackCostsNoMemory(t *testing.T) {
	testutil.AllocatesAtMost(t, 8<<20, func() {
		for range 100 {
			for _, value := range []string{"\xdb\xff\xff\xff\xff", "\xc6\xff\xff\xff\xff", "\xc9\xff\xff\xff\xff\xff", "\xc7\x05\x01\xdf\x00\x40\x00\x00"} {
				_, err := MsgPackToJSON([]byte(value))
				require.ErrorContains(t, err, "not msgpack")
			}
		}
	})
}

func FuzzAnyValueGivesAValidLine(f *testing.F) {
	for _, seed := range []string{`{"a":[1]}`, "\x82\x01\xc4\x01\xff\xa1k\xd6\xff\x00\x00\x00\x01", "\xc6\xff\xff\xff\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		line := Append(nil, store.Record{Key: "k", Value: value, Time: time.UnixMilli(1)}, NoPartition, nil)
		require.True(t, json.Valid(line))
		back, err := Decode(line)
		require.NoError(t, err)
		require.Equal(t, string(value), string(back.Value))
		if shown, err := MsgPackToJSON(value); err == nil {
			require.True(t, json.Valid(shown))
		}
	})
}
