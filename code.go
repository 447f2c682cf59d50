package stint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/base/textfile"
	"github.com/stintml/stint/internal/process/isolate"
	"github.com/stintml/stint/internal/protocol/archive"
	"github.com/stintml/stint/internal/snapshot"
	"github.com/stintml/stint/internal/specfile/depsfile"
	"github.com/stintml/stint/internal/specfile/jobfile"
	"github.com/stintml/stint/job"
)

// addCode snapshots the spec's folder and takes in its local inputs. No bundle holds any of the secret files.
func (s *shared) addCode(ctx context.Context, req *driver.Request, deps depsChooser, parts *shipment, secretFiles []string) error {
	spec := &req.Spec
	folder, err := existingFolder(cmp.Or(spec.Workdir, "."))
	if err != nil {
		return err
	}
	b := &bundler{shared: s, req: req, secretFiles: secretFiles, parts: parts}
	b.addScript()
	sameMachine := deps.capabilities.Has(driver.SameMachine)
	if sameMachine {
		anchorLocalPaths(spec)
		err = linkInputs(req, folder)
	} else {
		err = b.addInputs(ctx, folder)
	}
	if err != nil {
		return err
	}
	if !spec.NoWorkdir && spec.Git == nil {
		spec.Workdir = folder
		req.Code.Folder = folder
	}
	if err := deps.choose(folder); err != nil {
		return err
	}
	if req.Code.Folder != "" && !spec.InPlace {
		if err := b.addSnapshot(ctx, folder, deps.capabilities); err != nil {
			return err
		}
	}
	if spec.InPlace {
		req.Code.Commit, req.Code.Dirty = snapshot.CommitOf(ctx, folder)
	}
	if b.repository != nil {
		req.Code.Repository = b.repository.Digest
		if err := parts.add(ctx, job.RepositoryPlace, b.repository); err != nil {
			return err
		}
	}
	return deps.describe(ctx, b.ships)
}

// bundler describes a job's code in a request, and gathers the parts to send.
type bundler struct {
	*shared
	req         *driver.Request
	secretFiles []string
	parts       *shipment
	repository  *snapshot.Repository
	// ships reports whether the snapshot has a path. It is nil if there is no snapshot.
	ships func(name string) bool
}

func (b *bundler) addSnapshot(ctx context.Context, folder string, capabilities driver.Capabilities) error {
	req := b.req
	spec := &req.Spec
	sameMachine := capabilities.Has(driver.SameMachine)
	linksIgnored := sameMachine || asUnderSbatch(spec, capabilities)
	options := b.scanOptions("snapshot")
	options.WithholdCredentials = !linksIgnored
	for _, in := range spec.Inputs {
		options.Exclude = append(options.Exclude, in.Dest)
		info, err := os.Stat(in.Source)
		if in.Scheme() == "" && err == nil && info.IsDir() && !within(folder, in.Source) {
			options.Exclude = append(options.Exclude, in.Source)
		}
	}
	// A copy of a virtual environment would still install into the original, even if no rule ignores it.
	var venvs []string
	for _, name := range []string{".env", ".venv", "venv"} {
		if linksIgnored && isolate.IsVenv(filepath.Join(folder, name)) {
			venvs = append(venvs, name)
		}
	}
	options.Exclude = append(options.Exclude, venvs...)
	if deps := req.Code.Deps; deps != nil && deps.Root == "" {
		options.Include = depsfile.Required(deps)
	}
	code, err := snapshot.Scan(ctx, folder, options)
	if err != nil {
		return err
	}
	if err := b.add(ctx, archive.Self, code); err != nil {
		return err
	}
	req.Code.Digest = code.Digest
	req.Code.Commit = code.Commit
	req.Code.Dirty = code.Dirty
	if code.Repository != nil {
		b.repository = code.Repository
		req.Code.Prefix = code.Repository.Prefix
	}
	b.ships = code.Has
	if deps := req.Code.Deps; deps != nil && deps.Root != "" {
		options.Inner = code
		if err := b.addParent(ctx, deps, options); err != nil {
			return err
		}
	}
	ignored := slices.Sorted(slices.Values(append(venvs, code.Linkable...)))
	if asUnderSbatch(spec, capabilities) {
		if ignored, err = b.handOverLarge(ctx, ignored); err != nil {
			return err
		}
	}
	if linksIgnored {
		b.linkIgnored(req, ignored)
	}

	b.addFolders()

	live := newLiveFolder(folder, func(name string) bool {
		return code.Has(name) || slices.ContainsFunc(req.Code.Linked, func(linked string) bool { return within(name, linked) })
	})
	live.runFromCopy(spec)
	if path, found := live.firstMention(spec); found {
		b.notifyf("%s is in your folder, not in the job's copy, so it is not kept as it is now and what the job writes there is no result: use a relative path", path)
	}
	env := envvars.Parse(req.Environ)
	if project, found := live.editableParent(env["VIRTUAL_ENV"], env["CONDA_PREFIX"]); found && sameMachine {
		b.notifyf("the job imports the project in %s, and has a copy of this folder only, so later edits there reach it: submit with --workdir %[1]s", project)
	}
	return nil
}

// addParent snapshots the rest of a project that the job was submitted from a subfolder of. options are those of the subfolder's snapshot.
func (b *bundler) addParent(ctx context.Context, deps *job.Dependencies, options snapshot.Options) error {
	code := &b.req.Code
	root := filepath.Join(code.Folder, deps.Root)
	sub, _ := filepath.Rel(root, code.Folder) // both are absolute
	options.Exclude = append(slices.DeleteFunc(options.Exclude, filepath.IsLocal), sub)
	options.Include = depsfile.Required(deps)
	parent, err := snapshot.Scan(ctx, root, options)
	if err != nil {
		return fmt.Errorf("the job needs the project around %s: %w", depsfile.Name(deps), err)
	}
	if err := b.add(ctx, deps.Root, parent); err != nil {
		return err
	}
	code.Parent = parent.Digest
	code.Dirty = code.Dirty || parent.Dirty
	if parent.Repository.CoversInner() {
		b.repository = parent.Repository
	}
	inFolder := b.ships
	b.ships = func(name string) bool {
		if !within(name, sub) {
			return parent.Has(name)
		}
		return name == sub || inFolder(strings.TrimPrefix(name, sub+"/"))
	}
	return nil
}

// addInputs bundles the local inputs for another machine.
func (b *bundler) addInputs(ctx context.Context, folder string) error {
	inputs, err := findInputs(&b.req.Spec, folder)
	if err != nil {
		return err
	}
	for _, in := range inputs {
		data, err := snapshot.ScanInput(ctx, in.Source, b.scanOptions("input "+in.Dest))
		if err != nil {
			return err
		}
		if err := b.add(ctx, in.Dest, data); err != nil {
			return err
		}
		b.req.Code.Inputs = with(b.req.Code.Inputs, in.Dest, data.Digest)
	}
	return nil
}

// add adds a part that is to be unpacked at a path of the working directory.
func (b *bundler) add(ctx context.Context, dest string, content *snapshot.Snapshot) error {
	for _, warning := range content.Warnings {
		if dest != archive.Self && filepath.IsLocal(dest) {
			warning = "input " + dest + ": " + warning
		}
		b.options.Notify(warning)
	}
	return b.parts.add(ctx, dest, content)
}

func (b *bundler) scanOptions(task string) snapshot.Options {
	return snapshot.Options{
		CacheDir:    filepath.Join(b.paths.CacheDir, "snapshots"),
		Exclude:     []string{b.paths.StateDir, b.paths.CacheDir},
		SecretFiles: b.secretFiles,
		HoldsSecret: jobfile.HoldsWebhook,
		Progress:    b.progress(task),
	}
}

func existingFolder(dir string) (string, error) {
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", job.Errorf(job.ErrInvalid, "the working directory %s does not exist", dir)
	case err != nil:
		return "", err
	case !info.IsDir():
		return "", job.Errorf(job.ErrInvalid, "the working directory %s is a file: name its folder", dir)
	}
	return filepath.Abs(dir)
}

// anchorLocalPaths makes absolute the paths that the user wrote from the current folder, which the job will not be in.
func anchorLocalPaths(spec *job.Spec) {
	if spec.Output != "" && !strings.Contains(spec.Output, "://") {
		if abs, err := filepath.Abs(spec.Output); err == nil {
			spec.Output = abs
		}
	}
	if spec.Git != nil {
		if abs, err := existingFolder(spec.Git.URL); err == nil {
			spec.Git.URL = abs
		}
	}
}

// linkInputs links the local inputs for a job on this machine.
func linkInputs(req *driver.Request, folder string) error {
	inputs, err := findInputs(&req.Spec, folder)
	for _, in := range inputs {
		req.Links = with(req.Links, in.Dest, in.Source)
	}
	return err
}

// findInputs gives each input its destination and each local one its absolute path, and returns the local ones.
func findInputs(spec *job.Spec, folder string) (local []job.Input, err error) {
	for i := range spec.Inputs {
		in := &spec.Inputs[i]
		in.Dest = in.Destination()
		if in.Scheme() != "" {
			continue
		}
		in.Source, err = findInput(in.Source, folder)
		if err != nil {
			return nil, err
		}
		local = append(local, *in)
	}
	return local, nil
}

// findInput looks in the current folder, as a shell's completion does, and then in the job's.
func findInput(source, folder string) (string, error) {
	if strings.HasPrefix(source, "~/") {
		source = textfile.ExpandHome(source)
	}
	candidates := []string{source}
	if !filepath.IsAbs(source) {
		candidates = append(candidates, filepath.Join(folder, source))
	}
	for _, path := range candidates {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			abs, absErr := filepath.Abs(path)
			return abs, cmp.Or(err, absErr)
		}
	}
	return "", job.Errorf(job.ErrInvalid, "input %s does not exist here; for a path on the target, write remote:/path", source)
}

// linkIgnored links in the ignored folders that an ordinary project cannot run without.
func (s *shared) linkIgnored(req *driver.Request, names []string) {
	var linked []string
	for _, name := range names {
		if overlapsInput(&req.Spec, name) {
			continue
		}
		req.Links = with(req.Links, name, filepath.Join(req.Code.Folder, name))
		linked = append(linked, name)
	}
	req.Code.Linked = linked
	if len(linked) > 0 {
		s.notifyf("linking in %s (not in the snapshot; the job cannot change yours)", firstFew(linked))
	}
}

func overlapsInput(spec *job.Spec, name string) bool {
	return slices.ContainsFunc(spec.Inputs, func(in job.Input) bool { return within(in.Dest, name) || within(name, in.Dest) })
}

// firstFew lists some names, and counts the rest.
func firstFew(names []string) string {
	const named = 5
	if more := len(names) - named; more > 0 {
		names = append(names[:named:named], fmt.Sprintf("%d more", more))
	}
	return strings.Join(names, ", ")
}

// within reports whether name is dir or lies in it.
func within(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }

func with(m map[string]string, key, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[key] = value
	return m
}
