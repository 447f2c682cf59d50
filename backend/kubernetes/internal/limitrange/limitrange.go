// Package limitrange sizes stint's own containers so that a namespace's LimitRanges admit them.
package limitrange

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
)

// Ranges are the LimitRanges of a namespace. A pod must satisfy them all.
type Ranges []*corev1.LimitRange

// Amount is how much of a resource a container would like, in millicores or bytes.
type Amount struct {
	Request, Limit int64
	// LeastLimit is how far Limit may fall to satisfy a ratio. After that, Request rises.
	LeastLimit int64
}

// Size is what a container would like.
type Size struct{ CPU, Memory Amount }

// bounds are in millicores or bytes. Zero means that there is none.
type bounds struct {
	min, max int64
	ratio    float64
}

// ForPod returns the nearest to size that the only container of a pod may have.
func (r Ranges) ForPod(size Size) corev1.ResourceRequirements { return r.fit(size, true) }

// ForContainer returns the nearest to size that a container may have beside others.
func (r Ranges) ForContainer(size Size) corev1.ResourceRequirements { return r.fit(size, false) }

// Bounds reports whether the ranges say anything about a resource of a container.
func (r Ranges) Bounds(name corev1.ResourceName) bool {
	for _, item := range r.items(false) {
		if _, ok := item.DefaultRequest[name]; ok {
			return true // the server derives it from a minimum, a maximum or a default limit
		}
	}
	return r.boundsOf(name, false) != bounds{}
}

func (r Ranges) fit(size Size, alone bool) corev1.ResourceRequirements {
	cpu := r.boundsOf(corev1.ResourceCPU, alone).fit(size.CPU)
	memory := r.boundsOf(corev1.ResourceMemory, alone).fit(size.Memory)
	list := func(millicores, bytes int64) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU:    *quantity.NewMilliQuantity(millicores, quantity.DecimalSI),
			corev1.ResourceMemory: *quantity.NewQuantity(bytes, quantity.BinarySI),
		}
	}
	return corev1.ResourceRequirements{Requests: list(cpu.Request, memory.Request), Limits: list(cpu.Limit, memory.Limit)}
}

func (r Ranges) items(alone bool) (items []corev1.LimitRangeItem) {
	for _, limits := range r {
		for _, item := range limits.Spec.Limits {
			if item.Type == corev1.LimitTypeContainer || (alone && item.Type == corev1.LimitTypePod) {
				items = append(items, item)
			}
		}
	}
	return items
}

func (r Ranges) boundsOf(name corev1.ResourceName, alone bool) (b bounds) {
	value := (*quantity.Quantity).Value
	if name == corev1.ResourceCPU {
		value = (*quantity.Quantity).MilliValue
	}
	for _, item := range r.items(alone) {
		if least, ok := item.Min[name]; ok {
			b.min = max(b.min, value(&least))
		}
		if most, ok := item.Max[name]; ok && (b.max == 0 || value(&most) < b.max) {
			b.max = value(&most)
		}
		if ratio, ok := item.MaxLimitRequestRatio[name]; ok && (b.ratio == 0 || ratio.AsApproximateFloat64() < b.ratio) {
			b.ratio = ratio.AsApproximateFloat64()
		}
	}
	return b
}

func (b bounds) fit(a Amount) Amount {
	a.Request = max(a.Request, b.min)
	a.Limit = max(a.Limit, a.Request)
	if b.max > 0 {
		a.Limit = min(a.Limit, b.max)
		a.Request = min(a.Request, a.Limit)
	}
	if b.ratio >= 1 {
		a.Limit = min(a.Limit, max(int64(float64(a.Request)*b.ratio), a.LeastLimit, 1))
		a.Request = max(a.Request, int64(math.Ceil(float64(a.Limit)/b.ratio)))
	}
	return a
}

// DefaultLimit returns the limit, in the resource's own unit, that a container gets if it sets none.
func (r Ranges) DefaultLimit(name corev1.ResourceName) (limit int64, has bool) {
	for _, item := range r.items(false) {
		if amount, ok := item.Default[name]; ok {
			return amount.Value(), true
		}
	}
	return 0, false
}
