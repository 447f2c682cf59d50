package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/gitdir"
)

// Repository is the part of a folder's git repository that travels with its snapshot. It lets git, in the job,
// name the commit, describe it by its tags, and show what differs from it.
type Repository struct {
	// Digest identifies the content.
	Digest string
	// Prefix is the folder's path from the top of the repository. It has a final slash unless it is empty.
	Prefix string

	snapshot *Snapshot
	checkout *checkout
	tree     *folder
	exclude  map[string]bool
	// inner is that of [Options.Inner], if that lies in the same repository.
	inner *Repository
	// selected is nil while Digest is known only from the cache.
	selected *selection
}

// CoversInner reports whether the repository also describes [Options.Inner]. It may be nil.
func (r *Repository) CoversInner() bool { return r != nil && r.inner != nil }

// selection is a bundle whose objects have been chosen but not yet read.
type selection struct {
	files   map[string][]byte
	index   []gitdir.Entry
	objects []string
	// patched holds, for each of the objects that travels as a patch, the file that it is made of.
	patched map[string]editedFile
}

func (s *selection) digest() (sum [sha256.Size]byte) {
	hash := sha256.New()
	fmt.Fprintf(hash, "stint repository 1\x00%q %s", s.files, s.objects)
	hash.Write(gitdir.EncodeEntries(s.index))
	for _, id := range slices.Sorted(maps.Keys(s.patched)) {
		fmt.Fprintf(hash, "%s %q %x\x00", id, s.patched[id].path, s.patched[id].entry.sum)
	}
	hash.Sum(sum[:0])
	return sum
}

// choose also reports whether the folder has changes, or git could not tell.
func (r *Repository) choose(ctx context.Context) (_ *selection, dirty bool, _ error) {
	c := r.checkout
	// Each question takes git a while in a large repository, so they are asked at once.
	var (
		asking    errgroup.Group
		committed selection
		changes   []string
		short     string
	)
	s := &selection{files: map[string][]byte{}}
	asking.Go(func() (err error) {
		changes, err = c.changes(ctx)
		dirty = len(changes) > 0 || err != nil
		return err
	})
	asking.Go(func() error { return c.chooseCommitted(ctx, &committed) })
	asking.Go(func() error { return c.chooseHistory(ctx, s) })
	asking.Go(func() (err error) {
		short, err = askGit(ctx, c.top, "rev-parse", "--short", c.commit)
		return err
	})
	if err := asking.Wait(); err != nil {
		return nil, dirty, err
	}
	if err := r.chooseChanged(ctx, &committed, changes); err != nil {
		return nil, dirty, err
	}
	s.index = committed.index
	s.patched = committed.patched
	s.objects = append(committed.objects, s.objects...)
	if r.snapshot.versionsByGit() || r.inner != nil && r.inner.snapshot.versionsByGit() {
		archival, err := c.archival(ctx)
		if err != nil {
			return nil, dirty, err
		}
		s.files[gitdir.ArchivalName] = archival
	}
	s.files["config"] = c.config(len(strings.TrimSpace(short)))
	return s, dirty, nil
}

// Stack works out what to send. That, or packing a bundle, gives [ErrChanged] if the repository has changed since the scan.
func (r *Repository) Stack(ctx context.Context, to Destination) (*Stack, error) {
	stack := &Stack{digest: r.Digest, load: r.load}
	if to.LayersFrom == 0 {
		stack.Bundles = []driver.Bundle{{Digest: r.Digest, Pack: stack.packWhole}}
		return stack, nil
	}
	if err := stack.start(ctx, r.snapshot.cachePath, to); err != nil {
		return nil, err
	}
	return stack, nil
}

// load returns the files of the bundle.
func (r *Repository) load(ctx context.Context) (*Snapshot, error) {
	s := r.selected
	if s == nil {
		var err error
		if s, _, err = r.choose(ctx); err != nil {
			return nil, err
		}
		if fmt.Sprintf("%x", s.digest()) != r.Digest {
			_ = os.Remove(r.snapshot.cachePath)
			return nil, fmt.Errorf("the git repository in %s %w: submit again", r.checkout.top, ErrChanged)
		}
	}
	list, err := r.checkout.readObjects(ctx, "--batch="+gitdir.ObjectFormat, s.objects)
	if err != nil {
		return nil, err
	}
	bundle := gitdir.Bundle{Files: s.files, Index: s.index, Patches: map[string][]byte{}}
	ids := s.objects
	for object, err := range gitdir.Objects([]byte(list)) {
		if err != nil {
			return nil, fmt.Errorf("reading the git repository in %s: %w; check it with `git fsck`", r.checkout.top, err)
		}
		// git prints the objects in the order in which it was asked for them.
		file, isPatched := s.patched[ids[0]]
		ids = ids[1:]
		switch {
		case object.Type == "blob" && r.snapshot.isCredential(object.Content):
			// A file may have been edited or deleted in order to be rid of a secret.
		case isPatched:
			if bundle.Patches[file.path], err = file.patchTo(ctx, object.Content); err != nil {
				return nil, err
			}
		default:
			bundle.Objects = object.AppendTo(bundle.Objects)
		}
	}
	return inMemory(r.checkout.top, bundle.Encode()), nil
}

func (s *Snapshot) isCredential(content []byte) bool {
	if len(content) > largestCredential {
		return false
	}
	return kindOf(content) == credential || s.opts.HoldsSecret != nil && s.opts.HoldsSecret(content)
}

// readObjects runs `git cat-file` on a list of objects.
func (c *checkout) readObjects(ctx context.Context, option string, ids []string) (string, error) {
	return tellGit(ctx, c.top, strings.NewReader(strings.Join(ids, "\n")), "--no-replace-objects", "cat-file", "--buffer", option)
}

// config returns the job's .git/config. The length of a short ID is fixed, because git derives it from the number of objects.
func (c *checkout) config(abbreviation int) []byte {
	var text []byte
	if len(c.commit) == 2*sha256.Size {
		text = []byte("[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n")
	} else {
		text = []byte("[core]\n\trepositoryformatversion = 0\n")
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	for _, setting := range records(c.settings, 0) {
		key, value, hasValue := strings.Cut(setting, "\n")
		if name, isCore := strings.CutPrefix(key, "core."); isCore && hasValue {
			text = fmt.Appendf(text, "[core]\n\t%s = \"%s\"\n", name, quote(value))
		} else if address := withoutCredentials(value); !isCore && address != "" {
			name = strings.TrimSuffix(strings.TrimPrefix(key, "remote."), ".url")
			text = fmt.Appendf(text, "[remote \"%s\"]\n\turl = \"%s\"\n", quote(name), quote(address))
		}
	}
	// Only a file's size and time survive a copy of the folder, or a mount in a container. Collecting garbage would miss the objects that stayed behind.
	return fmt.Appendf(text, "[core]\n\tbare = false\n\tabbrev = %d\n\tcheckStat = minimal\n\ttrustctime = false\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n", abbreviation)
}

// withoutCredentials returns a remote's address with no password or token, or "" if it cannot tell where those would be.
func withoutCredentials(address string) string {
	// A remote helper takes any text.
	if helper, _, found := strings.Cut(address, "::"); found && !strings.ContainsAny(helper, "/[") {
		return ""
	}
	if !strings.Contains(address, "://") {
		if user, _, found := strings.Cut(address, "@"); found && strings.Contains(user, ":") {
			return ""
		}
		return address
	}
	u, err := url.Parse(address)
	// An unescaped / ? or # in a password makes the rest of it seem to follow the host.
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return ""
	}
	bare := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}
	// Over HTTP a token often stands as the user's name.
	if u.User != nil && slices.Contains(strings.Split(u.Scheme, "+"), "ssh") {
		bare.User = url.User(u.User.Username())
	}
	return bare.String()
}
