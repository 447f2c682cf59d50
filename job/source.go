package job

import (
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
)

// Input is data that is placed in the job's working directory.
type Input struct {
	// Source is a local path, a pvc://, s3:// or oci:// URI, or remote:/path.
	Source string `json:"source"`
	// Dest is a path inside the working directory. By default a relative local
	// path keeps its place, and any other source takes its last element.
	Dest string `json:"dest,omitempty"`
}

const remotePrefix = "remote:"

// ParseInput reads SRC[:DEST].
func ParseInput(text string) (Input, error) {
	// A password's colon would be taken for the one before DEST.
	if hasCredentials(text) {
		return Input{}, Errorf(ErrInvalid, credentialInURL, "an input")
	}
	in := Input{Source: text}
	start := 0
	if scheme := in.Scheme(); scheme != "" {
		start = len(scheme) + 1
	}
	if i := strings.LastIndexByte(text[start:], ':'); i >= 0 {
		in = Input{Source: text[:start+i], Dest: text[start+i+1:]}
	}
	if in.Source == "" {
		return Input{}, Errorf(ErrInvalid, "input %q has no source: write SRC or SRC:DEST", text)
	}
	return in, nil
}

// Scheme returns "pvc", "s3", "oci" and so on for a URI, "remote" for
// remote:/path, and "" for a local path.
func (in Input) Scheme() string {
	if strings.HasPrefix(in.Source, remotePrefix+"/") {
		return "remote"
	}
	if scheme, _, ok := strings.Cut(in.Source, "://"); ok && !strings.ContainsAny(scheme, "/:") {
		return scheme
	}
	return ""
}

// Destination returns Dest or its default.
func (in Input) Destination() string {
	if in.Dest != "" {
		return path.Clean(in.Dest)
	}
	source := path.Clean(in.Source)
	if in.Scheme() == "" && isInside(source) {
		return source
	}
	return path.Base(source)
}

// isInside reports whether a clean path names something below the folder that it is relative to.
func isInside(p string) bool {
	return !path.IsAbs(p) && p != "." && p != ".." && !strings.HasPrefix(p, "../")
}

// Git is a repository to run in.
type Git struct {
	// URL is anything that `git clone` takes.
	URL string `json:"url"`
	// Ref is a branch, tag or commit. The default is the repository's own.
	Ref string `json:"ref,omitempty"`
	// Secret names the secret that holds a token, USER:TOKEN or an SSH private key.
	Secret string `json:"secret,omitempty"`
}

// ParseGit reads URL[@REF]. The @ of user@host is part of the URL.
func ParseGit(text string) (Git, error) {
	// An @ in or after a password does not start a ref. [Spec.Validate] refuses the whole.
	if hasCredentials(text) {
		return Git{URL: text}, nil
	}
	pathStart := 0
	if _, rest, ok := strings.Cut(text, "://"); ok {
		pathStart = len(text)
		if i := strings.IndexByte(rest, '/'); i >= 0 {
			pathStart = len(text) - len(rest) + i
		}
	} else if i := strings.IndexAny(text, ":/"); i >= 0 && text[i] == ':' {
		pathStart = i
	}
	g := Git{URL: text}
	if i := strings.IndexByte(text[pathStart:], '@'); i >= 0 {
		g = Git{URL: text[:pathStart+i], Ref: text[pathStart+i+1:]}
	}
	if g.URL == "" {
		return Git{}, Errorf(ErrInvalid, "git source %q has no URL: write URL or URL@REF", text)
	}
	return g, nil
}

// Code records what a job was submitted from.
type Code struct {
	// Digest identifies the snapshot by content. It is empty when there is none.
	Digest string `json:"digest,omitempty"`
	// Folder is the submitter's folder.
	Folder string `json:"folder,omitempty"`
	// Commit is the folder's git commit, if it had one.
	Commit string `json:"commit,omitempty"`
	// Dirty reports whether the folder differed from Commit.
	Dirty bool `json:"dirty,omitempty"`
	// Repository is the digest of the part from which the job gets its .git folder.
	Repository string `json:"repository,omitempty"`
	// Prefix is Folder's path from the top of that repository. It has a final slash unless it is empty.
	Prefix string `json:"prefix,omitempty"`
	// Inputs maps the destination of each uploaded input to its digest.
	Inputs map[string]string `json:"inputs,omitempty"`
	// Times is the digest of the bundle that says when each file of the snapshot and the inputs was last changed,
	// apart from the parts in Stacks.
	Times string `json:"times,omitempty"`
	// Script is the digest of the bundle that holds the job's sbatch script.
	Script string `json:"script,omitempty"`
	// Folders lists the ignored folders that such a script names. The job has them empty.
	Folders []string `json:"folders,omitempty"`
	// Linked lists the ignored paths of Folder, such as .venv, of which the job gets its own version.
	Linked []string `json:"linked,omitempty"`
	// Variables names the variables that the job inherited from the submitter's shell. Their values are not kept.
	Variables []string `json:"variables,omitempty"`
	// MissingVariables names, for a retry, the Variables of the earlier job that this one lacks.
	MissingVariables []string `json:"missingVariables,omitempty"`
	// Deps is set if the job's Python environment is built from files of the snapshot.
	Deps *Dependencies `json:"deps,omitempty"`
	// Parent is the digest of the rest of the project, if its lock lies above Folder. It is unpacked at Deps.Root.
	Parent string `json:"parent,omitempty"`
	// Stacks describes the parts that are large enough to be stored as a base with layers of changes. The key is where the
	// part goes: "." for the snapshot, an input's destination, Deps.Root or [RepositoryPlace]. Any other part is the one
	// bundle that has its digest.
	Stacks map[string]Stack `json:"stacks,omitempty"`
}

// RepositoryPlace stands for the repository among [Code.Stacks]. No input can have it.
const RepositoryPlace = "/.git"

// Stack names the bundles that make up one part of a job's code.
type Stack struct {
	// Bundles holds the digest of the base, and then those of the layers from the lowest up.
	Bundles []string `json:"bundles"`
	// Times is the digest of the bundle that says when each file of the base was last changed.
	Times string `json:"times,omitempty"`
}

// Stack returns the bundles of the part that has this place and digest.
func (c *Code) Stack(place, digest string) Stack {
	if stack := c.Stacks[place]; len(stack.Bundles) > 0 {
		return stack
	}
	return Stack{Bundles: []string{digest}, Times: c.Times}
}

// Digests returns the digest of each bundle that the job needs.
func (c *Code) Digests() (digests []string) {
	add := func(more ...string) {
		for _, digest := range more {
			if digest != "" && !slices.Contains(digests, digest) {
				digests = append(digests, digest)
			}
		}
	}
	for _, dest := range slices.Sorted(maps.Keys(c.Inputs)) {
		add(c.Stack(dest, c.Inputs[dest]).Bundles...)
	}
	add(c.Script)
	add(c.Stack(".", c.Digest).Bundles...)
	if c.Deps != nil {
		add(c.Stack(c.Deps.Root, c.Parent).Bundles...)
	}
	for _, place := range slices.Sorted(maps.Keys(c.Stacks)) {
		add(c.Stacks[place].Times)
	}
	add(c.Times)
	add(c.Stack(RepositoryPlace, c.Repository).Bundles...)
	return digests
}

// Command is what a job runs: either Args or Script.
// In JSON and YAML it is a list or a string.
type Command struct {
	// Args reach the program exactly as they are, with no shell between.
	Args []string
	// Script is run by `sh -e`.
	Script string
}

// Args returns the Command that runs argv.
func Args(argv ...string) Command { return Command{Args: argv} }

// Script returns the Command that runs text with `sh -e`.
func Script(text string) Command { return Command{Script: text} }

// IsZero reports whether there is nothing to run.
func (c Command) IsZero() bool { return len(c.Args) == 0 && c.Script == "" }

// Argv returns the command as the arguments of a process.
func (c Command) Argv() []string {
	if c.Script != "" {
		return []string{"sh", "-e", "-c", c.Script}
	}
	return c.Args
}

// MarshalJSON implements [json.Marshaler].
func (c Command) MarshalJSON() ([]byte, error) {
	if c.Script != "" {
		return json.Marshal(c.Script)
	}
	return json.Marshal(c.Args)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Command) UnmarshalJSON(data []byte) error {
	*c = Command{}
	if json.Unmarshal(data, &c.Script) == nil || json.Unmarshal(data, &c.Args) == nil {
		return nil
	}
	return errors.New("a command is a list of strings or one string")
}
