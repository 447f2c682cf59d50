package archive

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/klauspost/compress/zstd"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	maxWindow  = 8 * windowSize
	maxPadding = 1 << 20
)

// errEnough ends the reading of an archive early, and so without a check of its sum.
var errEnough = errors.New("the rest is not needed")

// readArchive calls use with the entries of an archive, and then checks that it was whole.
func readArchive(ctx context.Context, packed io.Reader, use func(*tar.Reader) error) error {
	decoder, err := zstd.NewReader(storage.ContextReader(ctx, packed),
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	if err := use(tar.NewReader(decoder)); errors.Is(err, errEnough) {
		return nil
	} else if err != nil {
		return err
	}
	// The checksum follows the last entry.
	_, err = io.CopyN(io.Discard, decoder, maxPadding)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return damaged(cmp.Or(err, errors.New("data follows its end")))
}

func damaged(err error) error { return fmt.Errorf("reading the archive: %w", err) }

// versionOf returns the version in an archive's first header, and refuses one that is too new.
func versionOf(header *tar.Header) (int, error) {
	text := cmp.Or(header.PAXRecords[versionKey], "1")
	found, err := strconv.Atoi(text)
	if err != nil || found > layerVersion {
		return 0, job.Errorf(job.ErrUnsupported,
			"the archive has version %q and this stint reads up to %d: upgrade stint and its agent", text, layerVersion)
	}
	return found, nil
}
