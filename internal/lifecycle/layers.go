package lifecycle

import "github.com/stintml/stint/driver"

// LayersFrom is the size from which a folder is sent in layers to a store. A smaller one costs no more when it is sent whole.
const LayersFrom = 128 << 10

// LayersFrom implements [driver.LayerKeeper].
func (js *Jobs[R]) LayersFrom() int64 { return LayersFrom }

// checkMakeable takes the files that a store lacks, and refuses those that the client cannot make.
func checkMakeable(files []SharedFile) error {
	var missing []string
	for _, file := range files {
		if file.Write == nil && file.Upload == nil {
			missing = append(missing, file.Digest)
		}
	}
	if len(missing) > 0 {
		return &driver.MissingBundles{Digests: missing}
	}
	return nil
}
