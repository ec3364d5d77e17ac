package keyindex

import (
	"encoding/binary"
	"math/bits"
)

// Numbers of one width are packed side by side, lowest bit first. Each is reached with a single load of the eight
// bytes that end with it, so eight bytes of anything must come before the first.

// widthFor returns the width that packs the numbers up to most.
func widthFor(most uint64) uint {
	if width := uint(bits.Len64(most)); width <= 56 {
		return width
	}
	return 64 // Only whole bytes let one load reach so many bits.
}

// bitsBefore returns the number that ends at a bit of data.
func bitsBefore(data []byte, end, width uint) uint64 {
	last := (end + 7) / 8
	return le.Uint64(data[last-8:last]) >> ((64 - width - -end&7) & 63) & (1<<width - 1)
}

// putBitsBefore writes what bitsBefore reads, over zeros.
func putBitsBefore(data []byte, end, width uint, n uint64) {
	word := data[(end+7)/8-8:]
	le.PutUint64(word, le.Uint64(word)|n<<(64-width)>>(-end&7))
}

// A column is one field of a block's entries. Each number is stored less the least of them, in as few bits as the
// greatest needs, so a field that never changes takes none.
type column struct {
	least uint64
	width uint
	start uint // the bit of the block at which the numbers begin
}

func columnOf(numbers []uint64) column {
	least, most := numbers[0], numbers[0]
	for _, n := range numbers {
		least, most = min(least, n), max(most, n)
	}
	return column{least: least, width: widthFor(most - least)}
}

func (c *column) appendHead(data []byte) []byte {
	return binary.AppendUvarint(append(data, byte(c.width)), c.least)
}

// readHead returns the position after the head, or a negative one if there is none.
func (c *column) readHead(data []byte, at int) int {
	if uint(at) >= uint(len(data)) || data[at] > 64 {
		return -1
	}
	least, n := binary.Uvarint(data[at+1:])
	if n <= 0 {
		return -1
	}
	c.least, c.width = least, uint(data[at])
	return at + 1 + n
}

// appendNumbers packs them after data, which has eight bytes or more.
func (c *column) appendNumbers(data []byte, numbers []uint64) []byte {
	var word uint64
	var used uint
	for i := 0; i < len(numbers) && c.width > 0; i++ {
		n := numbers[i] - c.least
		word, used = word|n<<used, used+c.width
		if used >= 64 {
			used -= 64
			data, word = le.AppendUint64(data, word), n>>(c.width-used)
		}
	}
	return le.AppendUint64(data, word)[:len(data)+int(used+7)/8]
}

func (c *column) at(data []byte, i int) uint64 {
	return c.least + bitsBefore(data, c.start+uint(i+1)*c.width, c.width)
}

// unpack fills numbers with the first of the column's.
func (c *column) unpack(data []byte, numbers []uint64) {
	least, width, end := c.least, c.width, c.start
	if width == 0 {
		for i := range numbers {
			numbers[i] = least
		}
		return
	}
	for i := range numbers {
		end += width
		numbers[i] = least + bitsBefore(data, end, width)
	}
}
