package cluster

import (
	"sync"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// ownership says whether this process is the partition's writer.
//
// A claim can be lost in two ways. The coordinator refuses us once a rival has taken our transactional
// id, and the writer then calls revoke. But the coordinator forgets an idle id, and a rival may use
// another. So the fetcher also shows every transaction to observe, before the table shows its records,
// and a committed one that is not ours and came after the claim fences us too.
type ownership struct {
	mu               sync.Mutex // No other lock is taken under it.
	claimed, revoked bool
	ownEnd           int64 // Every transaction below it is ours, or came before the claim.
	rivalEnd         int64 // It is the end of the last committed transaction that was not the one in flight.

	sent    batch.Producer // It is the stamp of our last batch.
	outcome outcome        // It is what the log has shown of that batch.
}

// An outcome is what became of a transaction.
type outcome int

const (
	unseen outcome = iota
	committed
	aborted
)

// grant notes a claim that has caught up to end.
func (o *ownership) grant(end int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.claimed, o.revoked, o.ownEnd = true, false, end
	o.sent, o.outcome = batch.NoProducer, unseen
}

// revoke notes that the coordinator has given the partition to another process.
func (o *ownership) revoke() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.revoked = true
}

// status reports whether this process has ever claimed the partition, and whether it has lost that claim.
func (o *ownership) status() (claimed, fenced bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.claimed, o.fencedLocked()
}

func (o *ownership) fencedLocked() bool { return o.claimed && (o.revoked || o.rivalEnd > o.ownEnd) }

// noteSent must come before the batch with this stamp is produced, or it could be taken for a rival's.
func (o *ownership) noteSent(stamp batch.Producer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sent, o.outcome = stamp, unseen
}

// outcomeOfSent returns what the log has shown of the last batch that was sent.
func (o *ownership) outcomeOfSent() outcome {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.outcome
}

// observe takes the transactions of a fetch, in order.
func (o *ownership) observe(transactions []transaction) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range transactions {
		switch {
		case o.claimed && t.stamp == o.sent:
			o.outcome = t.outcome
			if !o.fencedLocked() {
				o.ownEnd = max(o.ownEnd, t.end)
			}
		case t.outcome == committed:
			o.rivalEnd = max(o.rivalEnd, t.end)
		}
	}
}
