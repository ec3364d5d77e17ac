package dump

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

var be = binary.BigEndian

// index prints either kind of index, and checks each entry against the log beside it.
func (j *job) index() error {
	stem, _, _ := strings.Cut(filepath.Base(j.file.path), ".")
	log, err := open(j.FS, filepath.Join(filepath.Dir(j.file.path), stem+segment.LogExt))
	if err != nil {
		return fmt.Errorf("%s cannot be checked without its log: %w", j.file.path, err)
	}
	defer log.Close()
	c := &checker{job: j, log: log, offset: -1, time: math.MinInt64}
	if filepath.Ext(j.file.path) == segment.TimeIndexExt {
		return j.entries(segment.TimeEntrySize, 8, c.timeEntry)
	}
	if j.file.size < segment.OffsetEntrySize {
		j.printf("%s is empty.", j.file.path)
	}
	return j.entries(segment.OffsetEntrySize, 0, c.offsetEntry)
}

// entries visits entries of the given size, whose offsets are at offsetAt, up to the zeros that pad
// an active index. Like Kafka it prints the first even if that is padding.
func (j *job) entries(size, offsetAt int64, visit func(entry []byte, offset int64) error) error {
	r, entry := bufio.NewReader(io.NewSectionReader(j.file, 0, j.file.size)), make([]byte, size)
	for position := int64(0); position+size <= j.file.size && j.halted == nil; position += size {
		if _, err := io.ReadFull(r, entry); err != nil {
			return err
		}
		delta := int64(int32(be.Uint32(entry[offsetAt:])))
		if delta == 0 && position > 0 {
			if zeros, err := j.file.zerosFrom(position); zeros || err != nil {
				return err
			}
			j.fault(position, errors.New("entries follow what should be its end"))
			return nil
		}
		err := visit(entry, j.base+delta)
		if padding := slices.Max(entry) == 0; errors.Is(err, segment.ErrStaleIndex) && !padding {
			j.fault(position, err)
		} else if err != nil && !padding {
			return err
		}
	}
	if rest := j.file.size % size; rest != 0 {
		j.fault(j.file.size-rest, errors.New("its last entry is cut short"))
	}
	return nil
}

// A checker walks the log's headers once, as the entries of an index ask.
type checker struct {
	*job
	log          file
	position     int64 // of the batch that the walk has reached
	offset, time int64 // of the last entry
}

// offsetEntry allows for older brokers, which indexed an append of several batches as one.
func (c *checker) offsetEntry(entry []byte, offset int64) error {
	position := int64(int32(be.Uint32(entry[4:])))
	c.printf("offset: %d position: %d", offset, position)
	if _, err := c.seek(func(batch.Batch) bool { return c.position >= position }); err != nil {
		return err
	}
	found := c.position == position
	b, err := c.seek(func(b batch.Batch) bool { return b.LastOffset() >= offset })
	if err == nil && (!found || b.LastOffset() != offset || offset <= c.offset) {
		err = fmt.Errorf("%w: no batch at byte %d ends at offset %d", segment.ErrStaleIndex, position, offset)
	}
	c.offset = offset
	return err
}

// timeEntry goes by the batch's header, which keeps its time when the cleaner has left it no record.
// Older brokers named the record that had the time, and not the end of its batch.
func (c *checker) timeEntry(entry []byte, offset int64) error {
	ms := int64(be.Uint64(entry))
	c.printf("timestamp: %d offset: %d", ms, offset)
	b, err := c.seek(func(b batch.Batch) bool { return b.LastOffset() >= offset })
	if err == nil && (b.BaseOffset() > offset || b.MaxTime() != ms || ms <= c.time) {
		err = fmt.Errorf("%w: no batch at offset %d is the first to reach time %d", segment.ErrStaleIndex, offset, ms)
	}
	c.time = ms
	return err
}

// seek moves on to the first batch that is wanted, which may be the one that it is at.
func (c *checker) seek(wanted func(batch.Batch) bool) (batch.Batch, error) {
	for {
		b, err := c.log.header(c.position)
		if segment.IsDamage(err) {
			return nil, fmt.Errorf("%w: it points past the last readable batch", segment.ErrStaleIndex)
		}
		if err != nil || wanted(b) {
			return b, err
		}
		c.position += b.Size()
	}
}
