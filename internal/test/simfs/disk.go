// Package simfs is a machine in memory that fails as real ones do: its processes die, its power is
// cut, its calls fail and its disk fills. The same seed and the same calls give the same results.
//
//	disk := simfs.New(seed)
//	process := disk.Start()
//	... run the engine on process.Env() ...
//	survivor := disk.AfterPowerCut(seed)
//
// Everything is safe for concurrent use.
package simfs

import (
	"math"
	"math/rand/v2"
	"sync"
)

// SectorSize is the unit in which writes survive a power cut, and in which space is counted.
const SectorSize = 512

// Disk is one machine: a file system with its page cache, a clock and a source of randomness.
type Disk struct {
	clock *Clock

	// mu guards the fields below, and every node, file and process of this disk.
	mu       sync.Mutex
	root     *node
	rng      *rand.Rand
	windows  bool
	lastID   uint64
	capacity int64 // in sectors
	used     int64 // in sectors
}

// New returns an empty disk of unlimited size.
func New(seed uint64) *Disk {
	return &Disk{clock: &Clock{now: epoch}, root: newDir(), rng: newRand(seed), capacity: math.MaxInt64}
}

func newRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, SectorSize)) }

// Clock returns the machine's clock.
func (d *Disk) Clock() *Clock { return d.clock }

// ActLikeWindows makes the disk refuse to rename or remove a file that is open or mapped, to map
// past the end of a file, and to truncate a mapped file.
func (d *Disk) ActLikeWindows() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.windows = true
}

// LimitFree leaves room for only so many more bytes, in whole sectors. Overwriting takes no room.
// Truncating a file gives room back, as does removing one once nothing has it open or mapped.
func (d *Disk) LimitFree(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = d.used + bytes/SectorSize
}

// Unlimit undoes LimitFree.
func (d *Disk) Unlimit() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = math.MaxInt64
}

// Used returns the bytes that files and directories take, in whole sectors.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used * SectorSize
}

// Clone returns the machine as it would be if all its processes died now. What was unsynced is
// readable and still unsynced. File contents are shared until either side writes them.
func (d *Disk) Clone(seed uint64) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.successor(seed, d.root.clone(map[*node]*node{}))
}

// AfterPowerCut returns the machine as it might be if it lost power now, and leaves d as it is.
// The seed picks which unsynced sectors, sizes and directory changes survive.
func (d *Disk) AfterPowerCut(seed uint64) *Disk {
	return d.afterPowerCut(seed, newLuck(seed))
}

// SyncedOnly is the AfterPowerCut in which nothing unsynced survives.
func (d *Disk) SyncedOnly(seed uint64) *Disk {
	return d.afterPowerCut(seed, luck{rng: newRand(seed)})
}

func (d *Disk) afterPowerCut(seed uint64, l luck) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.successor(seed, d.root.survivor(l))
}

func (d *Disk) successor(seed uint64, root *node) *Disk {
	used := root.sectorsBelow()
	return &Disk{
		clock: &Clock{now: d.clock.Now()}, root: root, rng: newRand(^seed), windows: d.windows,
		used: used, capacity: max(d.capacity, used), // A power cut can bring removed files back.
	}
}

func (d *Disk) random() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.Uint64()
}

func (d *Disk) free() int64 { return d.capacity - d.used }

// reclaim gives back a node's room once neither a name nor a process refers to it.
func (d *Disk) reclaim(n *node) {
	if n.removed && n.users == 0 {
		d.used -= n.allocated
	}
}

// luck decides what survives one power cut. Each kind of change has odds of its own, because the
// telling cases are lopsided: every name and no data, or all the data and an old size.
type luck struct {
	rng                   *rand.Rand
	sectors, sizes, names float64
}

func newLuck(seed uint64) luck {
	rng := newRand(seed)
	odds := func() float64 { return [...]float64{0, 0.2, 0.5, 0.5, 0.8, 1}[rng.IntN(6)] }
	return luck{rng: rng, sectors: odds(), sizes: odds(), names: odds()}
}

func (l luck) survives(odds float64) bool { return l.rng.Float64() < odds }

// version picks one of n versions of something, where the first is synced and the last is current.
func (l luck) version(n int, odds float64) int {
	switch {
	case !l.survives(odds):
		return 0
	case l.survives(odds):
		return n - 1
	}
	return 1 + l.rng.IntN(n-1)
}
