package local

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
)

// usersFiles is the folder that jobs are submitted from, and the one above it.
// Each content that a job may write over is as long as those that jobs write, so that no size gives an edit away.
var usersFiles = map[string]string{
	".gitignore":     "/data/\n",
	"train.py":       "user-001",
	"src/lib.py":     "user-002",
	"data/train.txt": "user-003",
	"../log":         "user-004",
}

// inCheckpoints starts the path of a file in the checkpoint folder.
const inCheckpoints = "$STINT_CHECKPOINT_DIR/"

// paths are the files that jobs write. "out" is a file at one time and a folder at another,
// and a pull puts the checkpoint folder where the job may have a "checkpoints" of its own.
var paths = []string{
	"model.pt", "best.pt", "out", "out/model.pt", "out/deep/log.txt", "runs/.cache/features.npy", "checkpoints/last.pt",
	"train.py", "src/lib.py", "data/train.txt", "data/cache/rows.bin", "../log", "../outputs/model.pt",
	inCheckpoints + "last.pt", inCheckpoints + "step-1/state.pt",
}

// file is a path as a job sees it, and what it holds.
type file struct{ path, content string }

// files is the model of what one job or trial has on its disk. Each method that
// changes it returns the shell command that does the same to the real thing.
type files struct {
	present map[string]string
	// earlier is what attempts with folders of their own left there.
	earlier []file
}

func newFiles() *files {
	f := &files{present: maps.Clone(usersFiles)}
	delete(f.present, "../log")
	return f
}

// startAfresh is what retry.fresh does between attempts: only the checkpoints carry over.
func (f *files) startAfresh() {
	next := newFiles()
	for _, written := range f.writtenHere() {
		if strings.HasPrefix(written.path, inCheckpoints) {
			next.present[written.path] = written.content
		} else {
			f.earlier = append(f.earlier, written)
		}
	}
	f.present = next.present
}

// written returns all that must not be lost.
func (f *files) written() []file { return append(f.writtenHere(), f.earlier...) }

func (f *files) writtenHere() (written []file) {
	for _, name := range f.names() {
		if f.present[name] != usersFiles[name] {
			written = append(written, file{name, f.present[name]})
		}
	}
	return written
}

func (f *files) names() []string { return slices.Sorted(maps.Keys(f.present)) }

// change makes one change at random. What it writes is content.
func (f *files) change(random *rand.Rand, content string) string {
	target := pick(random, paths)
	existing := pick(random, f.names())
	switch kind := random.IntN(10); {
	case kind < 2 && existing != ".gitignore":
		return f.editKeepingTime(existing, content)
	case kind < 4 && existing != ".gitignore" && existing != target && !nested(existing, target):
		return f.rename(existing, target)
	case kind < 5:
		return f.remove(pick(random, append(f.names(), "out", "data", "src")))
	case kind < 6:
		return f.makeRoom(target) + fmt.Sprintf(`printf %s >"%[2]s.tmp" && mv "%[2]s.tmp" "%[2]s"`, f.set(target, content), target)
	default:
		return f.makeRoom(target) + fmt.Sprintf(`printf %s >"%s"`, f.set(target, content), target)
	}
}

func (f *files) set(name, content string) string {
	f.present[name] = content
	return content
}

func (f *files) editKeepingTime(name, content string) string {
	return fmt.Sprintf(`touch -r "%[1]s" "$SHARED/time" && printf %[2]s >"%[1]s" && touch -r "$SHARED/time" "%[1]s"`, name, f.set(name, content))
}

func (f *files) rename(from, to string) string {
	command := f.makeRoom(to) + fmt.Sprintf(`mv "%s" "%s"`, from, to)
	f.present[to] = f.present[from]
	delete(f.present, from)
	return command
}

// remove takes a file or a folder. It leaves .gitignore, so that there is always a file to pick.
func (f *files) remove(name string) string {
	if name == ".gitignore" {
		return "true"
	}
	maps.DeleteFunc(f.present, func(other, _ string) bool { return other == name || strings.HasPrefix(other, name+"/") })
	return fmt.Sprintf(`rm -rf "%s"`, name)
}

// makeRoom returns the start of a command, after which a file can be written at name.
func (f *files) makeRoom(name string) (command string) {
	_, outIsAFile := f.present["out"]
	if name == "out" && !outIsAFile || nested("out", name) && outIsAFile {
		command = f.remove("out") + " && "
	}
	if dir := path.Dir(name); dir != "." {
		command += fmt.Sprintf(`mkdir -p "%s" && `, dir)
	}
	return command
}

// nested reports whether one path lies below the other.
func nested(a, b string) bool { return strings.HasPrefix(a, b+"/") || strings.HasPrefix(b, a+"/") }

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
