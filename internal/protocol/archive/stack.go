package archive

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// Stack is a base, which is an archive of a whole folder or file, and the layers on top of it.
type Stack struct {
	// Digests names the base, and then the layers from the lowest up.
	Digests []string
	// Times are those of the base. With none, the archive's own hold.
	Times Times
	Open  func(ctx context.Context, digest string) (io.ReadCloser, error)
}

// Extract unpacks a folder into dir, which is made if need be, and returns what each layer did. Files that are
// there already are replaced. Links are recreated wherever they point, but nothing is written through one that leads out of dir.
func (s Stack) Extract(ctx context.Context, dir string) ([]Layer, error) {
	return s.extract(ctx, newExtractor(dir))
}

// ExtractInput is like [Stack.Extract], but the stack may also hold a single file,
// which becomes dest. A link at dest is replaced and not followed.
func (s Stack) ExtractInput(ctx context.Context, dest string) error {
	if info, err := os.Lstat(dest); err == nil && !info.IsDir() {
		if err := os.Remove(dest); err != nil {
			return err
		}
	}
	x := newExtractor(filepath.Clean(dest))
	x.mayBeFile = true
	_, err := s.extract(ctx, x)
	return err
}

func (s Stack) extract(ctx context.Context, x *extractor) ([]Layer, error) {
	defer x.close()
	if err := s.unpackBase(ctx, x); err != nil {
		return nil, err
	}
	return s.unpackLayers(ctx, x, s.Digests[1:])
}

// read calls use with one archive of the stack.
func (s Stack) read(ctx context.Context, digest string, use func(*tar.Reader) error) error {
	packed, err := s.Open(ctx, digest)
	if err != nil {
		return err
	}
	defer packed.Close()
	return readArchive(ctx, packed, use)
}

func (s Stack) unpackBase(ctx context.Context, x *extractor) error {
	return s.read(ctx, s.Digests[0], func(base *tar.Reader) error { return x.base(ctx, base, s.Times) })
}

func (s Stack) unpackLayers(ctx context.Context, x *extractor, digests []string) (layers []Layer, _ error) {
	for _, digest := range digests {
		err := s.read(ctx, digest, func(layer *tar.Reader) error {
			changes, err := x.layer(ctx, layer)
			layers = append(layers, Layer{Digest: digest, Changes: changes})
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return layers, nil
}

// Update gives what [Stack.Extract] would, in a folder that was unpacked from another stack on the same base with the
// same times. The folder got the layers in had, and has since lost the missing files and links.
// The base is read only if a file must come from it.
func (s Stack) Update(ctx context.Context, dir string, had []Layer, missing []string) ([]Layer, error) {
	digests := s.Digests[1:]
	shared := 0
	for shared < min(len(had), len(digests)) && had[shared].Digest == digests[shared] {
		shared++
	}
	x := newExtractor(dir)
	defer x.close()
	stale, err := undo(x, had[shared:], missing)
	if err != nil {
		return nil, err
	}
	if err := s.spareRewritten(ctx, stale, digests[shared:]); err != nil {
		return nil, err
	}
	if err := s.restore(ctx, x, had[:shared], stale); err != nil {
		return nil, err
	}
	added, err := s.unpackLayers(ctx, x, digests[shared:])
	return slices.Concat(had[:shared], added), err
}

// undo takes the layers off a folder as far as it can. It returns the paths that the folder then lacks.
func undo(x *extractor, layers []Layer, missing []string) (stale map[string]bool, _ error) {
	stale = map[string]bool{}
	for _, name := range missing {
		stale[name] = true
	}
	for _, layer := range slices.Backward(layers) {
		for _, c := range slices.Backward(layer.Changes) {
			var err error
			switch c.Op {
			case Add:
				delete(stale, c.Path)
				err = x.remove(c.Path)
			case Replace, Patch:
				stale[c.Path] = true
				err = x.remove(c.Path)
			case Remove:
				stale[c.Path] = true
			case Touch:
				if !stale[c.Path] {
					x.touch(c.Path, c.Before)
				}
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return stale, nil
}

// spareRewritten takes out of stale the paths whose present content the next layers have no use for.
func (s Stack) spareRewritten(ctx context.Context, stale map[string]bool, digests []string) error {
	needed := map[string]bool{}
	for _, digest := range digests {
		if len(stale) == 0 {
			break
		}
		var changes []Change
		err := s.read(ctx, digest, func(layer *tar.Reader) (err error) {
			if changes, err = readChanges(layer); err == nil {
				err = errEnough
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, c := range changes {
			if c.Op == Patch {
				needed[c.Path] = true
			} else if c.Op != Touch && !needed[c.Path] {
				delete(stale, c.Path)
			}
		}
	}
	return nil
}

// restore unpacks the stale paths as the layers leave them. Each starts from the last archive that holds all of it.
func (s Stack) restore(ctx context.Context, x *extractor, layers []Layer, stale map[string]bool) error {
	// The base is at level 0.
	startsAt := map[string]int{}
	for i, layer := range layers {
		for _, c := range layer.Changes {
			if stale[c.Path] && (c.Op == Add || c.Op == Replace) {
				startsAt[c.Path] = i + 1
			}
		}
	}
	level := 0
	x.only = func(name string) bool { return stale[name] && startsAt[name] <= level }
	defer func() { x.only = nil }()
	if len(startsAt) < len(stale) {
		if err := s.unpackBase(ctx, x); err != nil {
			return err
		}
	}
	for _, layer := range layers {
		level++
		if slices.ContainsFunc(layer.Changes, func(c Change) bool { return x.only(c.Path) }) {
			if _, err := s.unpackLayers(ctx, x, []string{layer.Digest}); err != nil {
				return err
			}
		}
	}
	return nil
}
