package store

import "strconv"

// Event is one step of a subscription.
type Event struct {
	Kind Kind
	Record
	Next Position // resume here after this event; valid for every Kind
	More bool     // another event of the same stored batch follows at once

	// These say why a KindDelete happened: the value's deadline has passed, or the key was erased.
	Expired, Erased bool
}

// Kind says what an Event is. A mirror holds a state that the table really had at KindCaughtUp, and
// after each later event whose More is false, as long as it stays ahead of the cleaner. Ignore
// kinds that you do not know.
type Kind int

// The kinds of event. Only the first two have a record.
const (
	KindPut Kind = iota + 1
	KindDelete
	KindCaughtUp // once, on first reaching the end of the log
	KindTrim     // retention or a trim has removed every record below Offset; sent at the start too, if any is gone
	KindReset    // first event from Current: forget what you held
	KindProgress // Next has moved past other keys' records; at most once a second
)

// String names the kind in lower case, for logs.
func (k Kind) String() string {
	names := [...]string{"put", "delete", "caught-up", "trim", "reset", "progress"}
	if k >= KindPut && int(k) <= len(names) {
		return names[k-KindPut]
	}
	return "kind " + strconv.Itoa(int(k))
}
