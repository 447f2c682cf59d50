package snapshot

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// A large file is cut into chunks at places that its content chooses, so an edit changes only the chunks around it.
// The client keeps no copy of what it sent, only the sums of the chunks. The agent checks each patched file by its SHA-256.

const (
	smallestChunkSize = 2 << 10
	// mostChunks is about as many as a snapshot is cut into. That bounds the memory and the size of the history.
	mostChunks = 1 << 18
	// smallestPatched is the size below which a changed file is sent whole.
	smallestPatched = 64 << 10
)

// chunkSizeFor returns the average size of the chunks of a snapshot.
func chunkSizeFor(total int64) int64 { return max(smallestChunkSize, total/mostChunks) }

func worthChunking(size, chunkSize int64) bool {
	return chunkSize > 0 && size >= max(smallestPatched, 8*chunkSize)
}

// chunk is a sum and a size, in the form in which the history keeps it.
type chunk [12]byte

func (c chunk) sum() uint64 { return binary.LittleEndian.Uint64(c[:]) }
func (c chunk) size() int64 { return int64(binary.LittleEndian.Uint32(c[8:])) }

// chunkList holds the chunks of one file, one after the other.
type chunkList []byte

func (list chunkList) all() (chunks []chunk) {
	for encoded := range slices.Chunk(list, len(chunk{})) {
		chunks = append(chunks, chunk(encoded))
	}
	return chunks
}

// gear gives each byte a random number, for the rolling hash of FastCDC. Other numbers would cut in other places.
var gear = sync.OnceValue(func() *[256]uint64 {
	var table [256]uint64
	random := rand.NewPCG(1, 2) //nolint:gosec // it must be the same each time
	for i := range table {
		table[i] = random.Uint64()
	}
	return &table
})

// chunker cuts what is written to it into chunks.
type chunker struct {
	shortest, longest int
	// cutBelow is the value of the rolling hash below which a chunk ends.
	cutBelow uint64
	rolling  uint64
	hash     *xxhash.Digest
	size     int
	list     chunkList
}

func newChunker(average int64) *chunker {
	half := int(average / 2)
	return &chunker{shortest: half, longest: 8 * half, cutBelow: math.MaxUint64 / uint64(half), hash: xxhash.New()}
}

func (c *chunker) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		length, ends := c.scan(rest)
		_, _ = c.hash.Write(rest[:length]) // a hash takes everything
		c.size += length
		rest = rest[length:]
		if ends {
			c.cut()
		}
	}
	return len(p), nil
}

// scan returns how much of p belongs to the present chunk, and whether that ends there.
func (c *chunker) scan(p []byte) (length int, ends bool) {
	table := gear()
	p = p[:min(len(p), c.longest-c.size)]
	rolling := c.rolling
	for i := max(c.shortest-c.size, 0); i < len(p); i++ {
		rolling = rolling<<1 + table[p[i]]
		if rolling < c.cutBelow {
			return i + 1, true
		}
	}
	c.rolling = rolling
	return len(p), c.size+len(p) == c.longest
}

func (c *chunker) cut() {
	c.list = binary.LittleEndian.AppendUint64(c.list, c.hash.Sum64())
	c.list = binary.LittleEndian.AppendUint32(c.list, uint32(c.size))
	c.hash.Reset()
	c.rolling = 0
	c.size = 0
}

func (c *chunker) finish() chunkList {
	if c.size > 0 {
		c.cut()
	}
	return c.list
}
