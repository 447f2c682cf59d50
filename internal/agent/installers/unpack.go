package installers

import (
	"archive/tar"
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// unpack copies the files that are needed from a wheel or a conda package into dir.
func unpack(archive string, pkg pinnedPackage, dir string) error {
	zipped, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer zipped.Close()
	name, isConda := strings.CutSuffix(path.Base(pkg.path), ".conda")
	for member, place := range pkg.files {
		if isConda {
			err = copyFromTar(zipped, "pkg-"+name+".tar.zst", member, filepath.Join(dir, place))
		} else {
			err = copyFromZip(zipped, member, filepath.Join(dir, place))
		}
		if err != nil {
			return fmt.Errorf("unpacking %s: %w", member, err)
		}
	}
	return nil
}

func copyFromZip(zipped *zip.ReadCloser, member, dest string) error {
	content, err := zipped.Open(member)
	if err != nil {
		return err
	}
	defer content.Close()
	return writeProgram(dest, content)
}

// copyFromTar copies a member of the compressed tar file that a conda package holds.
func copyFromTar(zipped *zip.ReadCloser, tarName, member, dest string) error {
	compressed, err := zipped.Open(tarName)
	if err != nil {
		return err
	}
	defer compressed.Close()
	decoder, err := zstd.NewReader(compressed, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	members := tar.NewReader(decoder)
	for {
		header, err := members.Next()
		if err != nil {
			return err
		}
		if header.Name == member {
			return writeProgram(dest, members)
		}
	}
}

// writeProgram syncs the file, so that a crash of the node cannot leave an empty program under its final name.
func writeProgram(dest string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(dest), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(dest, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}
