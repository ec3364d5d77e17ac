package server

import (
	"errors"
	"sync"
	"weak"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/format/batch"
)

const (
	// smallPayload is the most that a batch decompresses to without waiting for its turn.
	smallPayload = 2 << 20
	// readSlack is the room beyond a limit with which a decoder finds the end without growing its buffer.
	readSlack = 4 << 10
)

type (
	smallBuffer [smallPayload + readSlack]byte
	largeBuffer [maxInflatedSize + readSlack]byte
)

// inflater bounds the memory in which batches are decompressed. A few kilobytes can stand for 64 MiB,
// and nothing says so beforehand. So each batch is first tried in a small buffer, and those that
// overflow it take turns.
type inflater struct {
	small slots[[]byte]

	// turn is held while a large payload is in memory: here, in a fetch, or in the table that indexes it.
	// No one waits for a client or for a small buffer while holding it.
	turn  sync.Mutex
	large weak.Pointer[largeBuffer] // The collector takes it back between uses.
}

// with calls check on b's decompressed records, and then, if that succeeds, commit.
func (in *inflater) with(b batch.Batch, check func(payload []byte) error, commit func() error) error {
	err := in.small.with(func(buffer *[]byte) error {
		if *buffer == nil {
			*buffer = new(smallBuffer)[:0]
		}
		return inflate(b, *buffer, smallPayload, check)
	})
	if errors.Is(err, batch.ErrPayloadLimit) {
		in.turn.Lock()
		defer in.turn.Unlock()
		err = inflate(b, in.largeLocked()[:0], maxInflatedSize, check)
	}
	if errors.Is(err, batch.ErrPayloadLimit) {
		return refuse(kerr.MessageTooLarge, "the batch decompresses to more than %d bytes; send smaller batches", maxInflatedSize)
	} else if err != nil {
		return err
	}
	return commit()
}

func (in *inflater) largeLocked() *largeBuffer {
	buffer := in.large.Value()
	if buffer == nil {
		buffer = new(largeBuffer)
		in.large = weak.Make(buffer)
	}
	return buffer
}

func inflate(b batch.Batch, buffer []byte, limit int, check func(payload []byte) error) error {
	payload, err := b.PayloadWithin(buffer, limit)
	if errors.Is(err, batch.ErrPayloadLimit) {
		return err
	}
	if err == nil {
		err = b.CheckPortable()
	}
	if err != nil {
		return refuse(kerr.InvalidRecord, "the batch cannot be taken: %v", err)
	}
	return check(payload)
}
