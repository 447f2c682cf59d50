package job

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time, written as 90s, 1h30m or 7d. A bare number is seconds.
type Duration time.Duration

// ParseDuration reads a Duration.
func ParseDuration(text string) (Duration, error) {
	bad := Errorf(ErrInvalid, "%q is not a length of time: write one such as 90s, 30m, 1h30m or 7d", text)
	rest := strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(rest, 64); err == nil {
		rest += "s"
	}
	var total time.Duration
	if days, after, ok := strings.Cut(rest, "d"); ok {
		hours, err := time.ParseDuration(days + "h")
		if err != nil || strings.Trim(days, "0123456789.") != "" || hours > math.MaxInt64/24 {
			return 0, bad
		}
		total = hours * 24
		rest = after
		if rest == "" {
			return Duration(total), nil
		}
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d < 0 || total+d < 0 {
		return 0, bad
	}
	return Duration(total + d), nil
}

// Std returns d as a [time.Duration].
func (d Duration) Std() time.Duration { return time.Duration(d) }

func (d Duration) String() string {
	s := time.Duration(d).String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}

// Bytes is a size, written as 512Mi or 16Gi (powers of 1024) or 16G (powers of 1000).
type Bytes int64

// Sizes in powers of 1024.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// byteUnits is ordered largest first.
var byteUnits = []struct {
	name string
	size Bytes
}{{"Ti", TiB}, {"T", 1e12}, {"Gi", GiB}, {"G", 1e9}, {"Mi", MiB}, {"M", 1e6}, {"Ki", KiB}, {"K", 1e3}, {"B", 1}}

// ParseBytes reads a size. It needs a unit, since tools disagree on what a bare number means.
func ParseBytes(text string) (Bytes, error) {
	trimmed := strings.TrimSpace(text)
	if trimmed == "0" {
		return 0, nil
	}
	unit := strings.TrimLeft(trimmed, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(trimmed, unit), 64)
	unit = strings.TrimSpace(unit)
	for _, u := range byteUnits {
		withB := u.size > 1 && strings.EqualFold(unit, u.name+"B")
		known := withB || strings.EqualFold(unit, u.name)
		size := number * float64(u.size)
		if err == nil && known && size < 1<<53 {
			return Bytes(math.Round(size)), nil
		}
	}
	return 0, Errorf(ErrInvalid, "%q is not a size: write a number and a unit, such as 512Mi or 16Gi", text)
}

// String returns the exact size in the largest unit that divides it.
func (b Bytes) String() string {
	for _, u := range byteUnits {
		if b != 0 && b%u.size == 0 {
			return strconv.FormatInt(int64(b/u.size), 10) + u.name
		}
	}
	return "0"
}

// MarshalText implements [encoding.TextMarshaler].
func (b Bytes) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (b *Bytes) UnmarshalText(text []byte) (err error) {
	*b, err = ParseBytes(string(text))
	return err
}
