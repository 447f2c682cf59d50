// Package sbatchfile reads a script for sbatch as a job.
package sbatchfile

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/internal/specfile/sbatch"
	"github.com/stintml/stint/job"
)

// MaxSize is the size of the largest script, and is Slurm's own default.
const MaxSize = 4 * job.MiB

// Decode returns a script as a shell can run it, with no byte order mark and with \n ending its lines.
// Other bytes stay as they are, since a shell does not mind their encoding.
func Decode(data []byte) string {
	decoded, _ := io.ReadAll(textfile.Decode(bytes.NewReader(data))) // it replaces what it cannot decode
	text := string(decoded)
	if !strings.Contains(text, "\n") {
		return strings.ReplaceAll(text, "\r", "\n")
	}
	return strings.ReplaceAll(text, "\r\n", "\n")
}

// Is reports whether a file that was given as a job file is a script for sbatch.
func Is(name, text string) bool {
	extension := filepath.Ext(name)
	if slices.Contains([]string{".yaml", ".yml", ".json"}, extension) {
		return false
	}
	isScript := strings.HasPrefix(strings.TrimSpace(text), "#!")
	return sbatch.HasDirectives(text) || isScript && sbatch.FirstLateDirective(text) > 0 || extension == ".sbatch" || extension == ".slurm"
}

// Peek returns the text of a file that has #SBATCH lines before its first command, and "" for any other path.
func Peek(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return "" // the job reports a program that it cannot run
	}
	defer file.Close()
	// Most programs are no scripts, and are not read to their end.
	const header = 64 << 10
	start, _ := io.ReadAll(io.LimitReader(file, header))
	if !sbatch.HasDirectives(Decode(start)) {
		return ""
	}
	rest, err := io.ReadAll(io.LimitReader(file, int64(MaxSize)))
	if err != nil {
		return ""
	}
	return Decode(append(start, rest...))
}

// Load returns the text of a script.
func Load(path string) (string, error) {
	data, err := textfile.LoadBytes(path, MaxSize)
	return Decode(data), err
}

// checkText refuses what sbatch refuses of a script's text.
func checkText(name, text string) error {
	before, _, hasNUL := strings.Cut(text, "\x00")
	switch {
	case len(text) > int(MaxSize):
		return job.Errorf(job.ErrInvalid, "%s is larger than the limit of %sB: is it the right file?", name, MaxSize)
	case hasNUL:
		return job.Errorf(job.ErrInvalid, "%s:%d: this is not text: save the file as UTF-8", name, strings.Count(before, "\n")+1)
	case strings.TrimSpace(text) == "":
		return job.Errorf(job.ErrInvalid, "%s is empty: is it the right file?", name)
	}
	return nil
}
