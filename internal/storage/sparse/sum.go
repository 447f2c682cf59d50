package sparse

import "hash/crc32"

// Sum is a [Sink] that computes a file's CRC-32C. That finds damage at several gigabytes a second, and a hole of any size costs nothing.
type Sum uint32

// Write implements [io.Writer].
func (s *Sum) Write(data []byte) (int, error) {
	*s = Sum(crc32.Update(uint32(*s), crc32.MakeTable(crc32.Castagnoli), data))
	return len(data), nil
}

// Skip implements [Sink]. A CRC is a polynomial's remainder, and each byte of zeros multiplies that by x to the 8th.
func (s *Sum) Skip(size int64) error {
	remainder := ^uint32(*s)
	for power := one >> 8; size > 0; size >>= 1 {
		if size&1 == 1 {
			remainder = multiply(remainder, power)
		}
		power = multiply(power, power)
	}
	*s = Sum(^remainder)
	return nil
}

// one is the polynomial 1. The highest bit is the lowest power of x.
const one uint32 = 1 << 31

// multiply returns the product of two polynomials, modulo that of the CRC.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		if a&one != 0 {
			product ^= b
		}
		b = b>>1 ^ (b&1)*crc32.Castagnoli
	}
	return product
}
