package locator

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const (
	base = 1000
	path = "/locator"
)

// A specimen is a segment's batches, and a plain map of where their records lie.
type specimen struct {
	fsys    vfs.FS
	batches []batch.Batch
	hints   map[int64]Hint
	size    int64
	end     int64
}

func newSpecimen() *specimen {
	return &specimen{fsys: simfs.New(1).Start(), hints: map[int64]Hint{}, end: base}
}

// grow adds batches with gaps of every width, and records both too near and too far for a step.
func (s *specimen) grow(tb testing.TB, rng *rand.Rand, batches int) {
	for range batches {
		var out batch.Builder
		out.Reset(s.end, []batch.Codec{batch.None, batch.Snappy}[rng.IntN(2)])
		for range 1 + rng.IntN(20) {
			s.end += []int64{0, 0, 0, 0, 0, 1, 200, 1 << 16}[rng.IntN(8)]
			size := []int{0, 10, 10, 100, 100, 100, 16370 + rng.IntN(10)}[rng.IntN(7)]
			out.Add(&batch.Record{Offset: s.end, Time: 1 + rng.Int64N(1<<40), Key: []byte("k"), Value: make([]byte, size)})
			s.end++
		}
		b, err := out.Finish()
		require.NoError(tb, err)
		var it batch.Records
		for it.Reset(b); it.Next(); {
			s.hints[it.Offset] = Hint{uint32(s.size), uint32(it.At), Check(it.Raw, it.Time)}
		}
		s.batches, s.size = append(s.batches, slices.Clone(b)), s.size+b.Size()
	}
}

func anyHeader(*Header) bool { return true }

func (s *specimen) job(id uint64) Job {
	return Job{
		FS: s.fsys, Path: path, Growing: true, Fits: anyHeader, End: s.end, Empty: Header{Base: base, First: base, End: base, ID: id},
		Fill: func(w *Writer) (err error) {
			for _, b := range s.batches {
				if b.NextOffset() > w.End {
					err = errors.Join(err, w.Add(b))
				}
			}
			return err
		},
	}
}

// check returns the locator's errors, and fails the test on a wrong answer.
func (s *specimen) check(tb testing.TB, l *Locator) (failure error) {
	for offset := range s.hints {
		for _, offset := range []int64{offset - 1, offset, offset + 1} {
			want, exists := s.hints[offset]
			if !l.Covers(offset) {
				continue
			}
			hint, found := l.Find(offset)
			has, err := l.Has(offset)
			if err != nil {
				failure = err
			} else if has != exists || found != exists || exists && hint != want {
				tb.Fatalf("offset %d: has %t, found %t, %+v; want %t, %+v", offset, has, found, hint, exists, want)
			}
		}
	}
	return failure
}

func TestALocatorFindsEachRecordAsItsSegmentGrows(t *testing.T) {
	for _, scratch := range []bool{false, true} {
		s, rng := newSpecimen(), rand.New(rand.NewPCG(testutil.Seed(t), 0))
		var slot, follower Slot
		var earlier []*Locator
		for id := range uint64(12) {
			s.grow(t, rng, 1+rng.IntN(10))
			job := s.job(id + 1)
			job.Scratch = scratch
			require.NoError(t, slot.Extend(job))
			require.Equal(t, s.size, slot.Current().Size)
			require.EqualValues(t, 1, slot.Current().ID, "it goes on with its file")
			follower.Open(s.fsys, path, true, anyHeader)
			require.Equal(t, !scratch, follower.Current().Covers(s.end-1))
			earlier = append(earlier, slot.Current(), follower.Current())
		}
		for _, l := range earlier {
			require.NoError(t, s.check(t, l))
		}
		var offsets []int64
		require.NoError(t, slot.Current().EachOffset(func(offset int64) { offsets = append(offsets, offset) }))
		require.Equal(t, slices.Sorted(maps.Keys(s.hints)), offsets)
		slot.Close()
		follower.Close()
	}
}

func TestAFailedExtensionLeavesTheLocatorAsItWas(t *testing.T) {
	s, rng := newSpecimen(), rand.New(rand.NewPCG(testutil.Seed(t), 0))
	var slot Slot
	defer slot.Close()
	s.grow(t, rng, 5)
	require.NoError(t, slot.Extend(s.job(1)))
	before := slot.Current()
	s.grow(t, rng, 5)
	failing := s.job(2)
	failing.Fill = func(w *Writer) error {
		return errors.Join(w.Add(s.batches[7]), w.flush(len(w.lines)), errors.ErrUnsupported)
	}
	require.ErrorIs(t, slot.Extend(failing), errors.ErrUnsupported)
	require.Same(t, before, slot.Current())
	require.NoError(t, slot.Extend(s.job(3)))
	require.NoError(t, errors.Join(s.check(t, slot.Current()), VerifyFile(s.fsys, path)))
}

func TestADistrustedLocatorIsWrittenAnew(t *testing.T) {
	s := newSpecimen()
	var slot Slot
	defer slot.Close()
	s.grow(t, rand.New(rand.NewPCG(1, 0)), 5)
	require.NoError(t, slot.Extend(s.job(1)))
	slot.Distrust(slot.Current())
	slot.Open(s.fsys, path, true, anyHeader)
	require.Nil(t, slot.Current())
	require.NoError(t, slot.Extend(s.job(2)))
	require.EqualValues(t, 2, slot.Current().ID)
	require.NoError(t, s.check(t, slot.Current()))
}

// FuzzLocator writes over any part of a locator, and cuts it.
func FuzzLocator(f *testing.F) {
	s := newSpecimen()
	s.grow(f, rand.New(rand.NewPCG(1, 0)), 5)
	var slot Slot
	require.NoError(f, slot.Extend(s.job(1)))
	slot.Close()
	data, err := vfs.ReadFile(s.fsys, path, 1<<20)
	require.NoError(f, err)
	for at := 0; at < len(data); at += 7 {
		f.Add(uint16(at), []byte{^data[at]}, uint8(at%5/4))
	}
	f.Fuzz(func(t *testing.T, at uint16, patch []byte, cut uint8) {
		altered, fsys := slices.Clone(data), simfs.New(1).Start()
		copy(altered[int(at)%len(data):], patch)
		require.NoError(t, vfs.WriteFile(fsys, path, altered[:len(data)-int(cut)]))
		var slot Slot
		defer slot.Close()
		slot.Open(fsys, path, false, anyHeader)
		if err := s.check(t, slot.Current()); err != nil {
			require.ErrorIs(t, err, ErrDamaged)
			require.ErrorIs(t, VerifyFile(fsys, path), ErrDamaged)
		}
	})
}
