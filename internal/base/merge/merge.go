// Package merge joins maps, such as those of variables, labels and tags.
package merge

import "maps"

// Maps returns a new map in which the later ones win. It is never nil.
func Maps[V any](all ...map[string]V) map[string]V {
	merged := map[string]V{}
	for _, m := range all {
		maps.Copy(merged, m)
	}
	return merged
}
