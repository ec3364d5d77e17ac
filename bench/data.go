package main

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"unsafe"
)

const (
	keyBytes   = 16
	valueBytes = 100
	tableKeys  = 1_000_000
	batchSize  = 1000
)

// keySet holds keys back to back in the order of their use, so that fetching the next costs the
// benchmark no cache miss of its own.
type keySet struct {
	all  string
	size int
}

// newKeys returns the first n keys of one endless, random sequence. They are letters and digits,
// since NATS takes no others.
func newKeys(n, size int) keySet {
	return pickKeys(n, size, func(i int) int { return i })
}

// keysFrom returns n keys of that sequence, from the one numbered first.
func keysFrom(first, n int) keySet {
	return pickKeys(n, keyBytes, func(i int) int { return first + i })
}

// randomKeys returns n keys drawn from the first of keys.
func randomKeys(n, of, size int, seed uint64) keySet {
	random := rand.New(rand.NewPCG(seed, 0))
	return pickKeys(n, size, func(int) int { return random.IntN(of) })
}

func pickKeys(n, size int, pick func(int) int) keySet {
	const alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_"
	all := make([]byte, 0, n*size)
	for i := range n {
		state := mix(uint64(pick(i)))
		for j := range size {
			if j%8 == 0 {
				state = mix(state)
			}
			all = append(all, alphabet[state>>(j%8*8)&63])
		}
	}
	return keySet{string(all), size}
}

func (k keySet) len() int        { return len(k.all) / k.size }
func (k keySet) at(i int) string { return k.all[i*k.size:][:k.size] }

func mix(x uint64) uint64 {
	x = (x + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>31) * 0x94d049bb133111eb
	return x ^ x>>29
}

// A value is computed from its key and a version, so every byte read can be checked, cheaply and
// without a second copy of the data. It has at least eight bytes, and does not compress.
func valueSeed(key string, version int) uint64 {
	return mix(binary.LittleEndian.Uint64(raw(key)) + uint64(version))
}

func valueWord(seed uint64, at int) uint64 {
	high, low := bits.Mul64(seed, seed+uint64(at)*0xd1342543de82ef95)
	return high ^ low
}

func fillValue(value []byte, key string, version int) []byte {
	seed := valueSeed(key, version)
	binary.LittleEndian.PutUint64(value, valueWord(seed, 0))
	for at := len(value) % 8; at < len(value); at += 8 {
		binary.LittleEndian.PutUint64(value[at:], valueWord(seed, at))
	}
	return value
}

func checkValue(value []byte, key string, version, size int) error {
	if len(value) == size {
		seed := valueSeed(key, version)
		wrong := (binary.LittleEndian.Uint64(value) ^ valueWord(seed, 0)) & (1<<(size%8*8) - 1)
		for at := size % 8; at < size; at += 8 {
			wrong |= binary.LittleEndian.Uint64(value[at:]) ^ valueWord(seed, at)
		}
		if wrong == 0 {
			return nil
		}
	}
	return fmt.Errorf("key %q has the wrong value", key)
}

// raw and text convert without a copy, so that no engine pays for the type of key that it takes.
func raw(s string) []byte  { return unsafe.Slice(unsafe.StringData(s), len(s)) }
func text(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

type pair struct {
	key   string
	value []byte
}
