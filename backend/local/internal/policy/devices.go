package policy

import (
	"iter"
	"math/bits"
	"strconv"
)

// MaxDevices is the most GPUs that a machine may have.
const MaxDevices = 64

// Devices is a set of GPUs, one bit for each index.
type Devices uint64

// Device returns the set of one GPU.
func Device(index int) Devices { return 1 << index }

// FirstDevices returns the set of the GPUs 0 to n-1.
func FirstDevices(n int) Devices { return 1<<n - 1 }

// Len returns the number of GPUs.
func (d Devices) Len() int { return bits.OnesCount64(uint64(d)) }

// All yields the indexes, lowest first.
func (d Devices) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		rest := d
		for rest != 0 && yield(bits.TrailingZeros64(uint64(rest))) {
			rest &= rest - 1 // clears the lowest bit
		}
	}
}

// Indexes returns the GPUs as CUDA_VISIBLE_DEVICES lists them.
func (d Devices) Indexes() (list []string) {
	for index := range d.All() {
		list = append(list, strconv.Itoa(index))
	}
	return list
}

// Union joins sets.
func Union(sets []Devices) (all Devices) {
	for _, set := range sets {
		all |= set
	}
	return all
}

// Want is one replica's GPUs: any Count of From.
type Want struct {
	Count int     `json:"count"`
	From  Devices `json:"from"`
}

func satisfiable(wants []Want, free Devices) bool {
	switch len(wants) {
	case 0:
		return true
	case 1:
		return (free & wants[0].From).Len() >= wants[0].Count
	}
	return assign(wants, free, 0) != nil
}

// assign gives each want its devices, the preferred ones first, or returns nil if there are too few.
func assign(wants []Want, free, preferred Devices) []Devices {
	given := make([]Devices, len(wants))
	var seen Devices
	// give finds want i one more device. It may take one from another want that can use a different one.
	var give func(i int) bool
	give = func(i int) bool {
		for _, choice := range []Devices{wants[i].From & free & preferred, wants[i].From & free} {
			if lowest := choice & -choice; lowest != 0 {
				given[i] |= lowest
				free &^= lowest
				return true
			}
		}
		for other := range wants {
			for index := range (given[other] & wants[i].From).All() {
				device := Device(index)
				if other == i || seen&device != 0 {
					continue
				}
				seen |= device
				if give(other) {
					given[other] &^= device
					given[i] |= device
					return true
				}
			}
		}
		return false
	}
	for i, want := range wants {
		for range want.Count {
			seen = 0
			if !give(i) {
				return nil
			}
		}
	}
	return given
}
