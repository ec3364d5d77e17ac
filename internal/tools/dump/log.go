package dump

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// untilMagic is how much of a batch Kafka must have to call it one at all.
const untilMagic = 17

func (j *job) log() error {
	j.printf("Log starting offset: %d", j.base)
	var buf []byte
	for position, end := int64(0), j.base; position < j.file.size && j.halted == nil; {
		b, err := j.file.header(position)
		if err != nil {
			return j.tail(position, err)
		}
		// The size is bounded by the file's, and by 2 GiB.
		buf = slices.Grow(buf[:0], int(b.Size()))[:b.Size()]
		if _, err := j.file.ReadAt(buf, position); err != nil {
			return err
		}
		b = buf
		j.printBatch(b, position)
		if !b.Valid() {
			j.fault(position, batch.ErrChecksum)
		} else if err := segment.CheckOrder(b, end, true); err != nil {
			j.fault(position, err)
		}
		if j.Records {
			if err := j.printRecords(b); err != nil {
				j.fault(position, err)
				return nil
			}
		}
		position, end = position+b.Size(), b.NextOffset()
	}
	return nil
}

// header returns the header of a batch that lies wholly in the file.
func (f file) header(position int64) (batch.Batch, error) {
	data := make([]byte, batch.HeaderSize)
	n, err := vfs.ReadUpTo(f, data, position)
	if err != nil {
		return nil, err
	}
	b, err := batch.Peek(data[:n])
	if n == len(data) && batch.Batch(data).Size() <= math.MaxInt32 && position+batch.Batch(data).Size() > f.size {
		return nil, batch.ErrShort
	}
	return b, err
}

// tail deals with the bytes from position on, which for the given cause are no batch.
func (j *job) tail(position int64, cause error) error {
	if !segment.IsDamage(cause) {
		return cause
	}
	if errors.Is(cause, batch.ErrOldFormat) && position == 0 {
		return fmt.Errorf("%w: %s has messages of %w; use Kafka's own kafka-dump-log.sh", errors.ErrUnsupported, j.file.path, cause)
	}
	zeros, err := j.file.zerosFrom(position)
	if err != nil {
		return err
	}
	// Kafka counts the bytes of a batch that is cut short, and gives up without a line on any other.
	if left := j.file.size - position; left <= untilMagic || errors.Is(cause, batch.ErrShort) && !zeros {
		j.printf("Found %d invalid bytes at the end of %s", left, filepath.Base(j.file.path))
	}
	if !zeros {
		j.fault(position, cause)
	}
	return nil
}

func (f file) zerosFrom(position int64) (bool, error) {
	buf := make([]byte, 64<<10)
	for ; position < f.size; position += int64(len(buf)) {
		n, err := vfs.ReadUpTo(f, buf[:min(int64(len(buf)), f.size-position)], position)
		if err != nil || bytes.Count(buf[:n], []byte{0}) != n {
			return false, err
		}
	}
	return true, nil
}

func (j *job) printBatch(b batch.Batch, position int64) {
	horizon := "OptionalLong.empty"
	if ms, ok := b.DeleteHorizon(); ok {
		horizon = fmt.Sprintf("OptionalLong[%d]", ms)
	}
	p := b.Producer()
	j.printf("baseOffset: %d lastOffset: %d count: %d baseSequence: %d lastSequence: %d producerId: %d producerEpoch: %d "+
		"partitionLeaderEpoch: %d isTransactional: %t isControl: %t deleteHorizonMs: %s position: %d %s: %d size: %d "+
		"magic: 2 compresscodec: %s crc: %d isvalid: %t",
		b.BaseOffset(), b.LastOffset(), b.Count(), p.Sequence, sequence(b, b.LastOffset()), p.ID, p.Epoch,
		b.LeaderEpoch(), b.Transactional(), b.Control(), horizon, position, timeKind(b), b.MaxTime(), b.Size(),
		b.Codec(), b.Checksum(), b.Valid())
}

// printRecords prints even those of a batch that fails its checksum: its line has said so.
func (j *job) printRecords(b batch.Batch) error {
	var r batch.Records
	for r.Reset(b); r.Next(); {
		var keys []string
		for key := range r.Headers.All() {
			keys = append(keys, javaString(key))
		}
		contents, err := contents(b, &r.Record)
		if err != nil {
			return err
		}
		j.printf("| offset: %d %s: %d keySize: %d valueSize: %d sequence: %d headerKeys: [%s]%s",
			r.Offset, timeKind(b), r.Time, size(r.Key), size(r.Value), sequence(b, r.Offset), strings.Join(keys, ","), contents)
	}
	return r.Err()
}

func contents(b batch.Batch, r *batch.Record) (text string, err error) {
	if b.Control() {
		return control(r)
	}
	if r.Key != nil {
		text = " key: " + javaString(r.Key)
	}
	if r.Value != nil {
		text += " payload: " + javaString(r.Value)
	}
	return text, nil
}

// sequence returns the producer's number for the record at offset. Numbers wrap around to 0.
func sequence(b batch.Batch, offset int64) int64 {
	first := int64(b.Producer().Sequence)
	if first < 0 {
		return -1
	}
	return (first + offset - b.BaseOffset()) & math.MaxInt32
}

func timeKind(b batch.Batch) string {
	if b.LogAppendTime() {
		return "LogAppendTime"
	}
	return "CreateTime"
}

func size(data []byte) int {
	if data == nil {
		return -1
	}
	return len(data)
}
