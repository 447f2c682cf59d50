// Package naming makes job IDs, and names that backends accept.
package naming

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
)

const (
	letters  = "bcdfghjkmnpqrstvwxz"
	alphabet = letters + "23456789"
	idLength = 10
)

// IsRandomID reports whether id has the form of one from [NewID].
func IsRandomID(id string) bool { return len(id) == idLength && strings.Trim(id, alphabet) == "" }

// NewID returns a random job ID. It starts with a letter, so it is a legal name
// on every backend, and has no vowels, so it spells no word.
func NewID() string {
	var id [idLength]byte
	_, _ = rand.Read(id[:]) // never fails
	id[0] = letters[int(id[0])%len(letters)]
	for i := 1; i < len(id); i++ {
		id[i] = alphabet[int(id[i])%len(alphabet)]
	}
	return string(id[:])
}

// Slug returns at most limit lower-case letters, digits and inner hyphens that
// resemble text and start with a letter. Different texts may give the same slug.
func Slug(text string, limit int) string {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789", r)
	})
	slug := strings.Join(words, "-")
	if slug == "" || slug[0] < 'a' {
		slug = "job-" + slug
	}
	return strings.TrimRight(slug[:min(len(slug), limit)], "-")
}

// Label returns a DNS-1035 label of at most limit (10 or more) characters that
// is text itself where that is legal, and otherwise is distinct for each text.
func Label(text string, limit int) string {
	if Slug(text, limit) == text {
		return text
	}
	const hashLength = 8
	sum := sha256.Sum256([]byte(text))
	return Slug(text, limit-hashLength-1) + "-" + hex.EncodeToString(sum[:])[:hashLength]
}

// Ranges writes sorted numbers as 1-3,7, which is how Slurm and Kubernetes name a set of indexes.
func Ranges(numbers []int) string {
	var parts []string
	for i := 0; i < len(numbers); i++ {
		first := numbers[i]
		for i+1 < len(numbers) && numbers[i+1] == numbers[i]+1 {
			i++
		}
		part := strconv.Itoa(first)
		if numbers[i] > first {
			part += "-" + strconv.Itoa(numbers[i])
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ",")
}
