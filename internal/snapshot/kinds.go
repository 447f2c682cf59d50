package snapshot

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"
)

// kind is what a file's content shows it to be. It is found while the file is hashed, and cached with the sum.
type kind byte

const (
	ordinary kind = iota
	credential
	lfsPointer
)

// largestCredential is room for a key with a chain of certificates.
const largestCredential = 64 << 10

// kindOf classifies a small file by its form, so that a program that only mentions a key is not taken for one.
func kindOf(content []byte) kind {
	starts := func(text string) bool { return bytes.HasPrefix(bytes.TrimSpace(content), []byte(text)) }
	holds := func(text string) bool { return bytes.Contains(content, []byte(text)) }
	switch {
	case starts("version https://git-lfs.github.com/spec/v1"):
		return lfsPointer
	case starts("-----BEGIN ") || starts("Bag Attributes"):
		if holds("PRIVATE KEY-----") || holds("PRIVATE KEY BLOCK-----") {
			return credential
		}
	case starts("PuTTY-User-Key-File-"),
		starts("{") && holds(`"private_key":`) && holds("PRIVATE KEY-----"), // a cloud's service account
		starts("[") && holds("\naws_secret_access_key"):
		return credential
	case starts("apiVersion: v1") && holds("\nkind: Config"):
		if holds(" client-key-data: ") || holds(" token: ") {
			return credential
		}
	}
	return ordinary
}

// namedLikeCredential reports whether files of this name hold secrets as a rule.
func namedLikeCredential(name string) bool {
	switch name {
	case ".env", ".netrc", ".git-credentials", "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk":
		return true
	}
	extension := path.Ext(name)
	if strings.HasPrefix(name, ".env.") {
		return !slices.Contains([]string{".example", ".sample", ".template", ".dist"}, extension)
	}
	return extension == ".p12" || extension == ".pfx"
}

// withholdCredentials takes out each credential that neither git tracks nor .stintignore asks for.
func (s *Snapshot) withholdCredentials(top *folder) {
	var scopes map[string]scope
	s.entries = slices.DeleteFunc(slices.Clone(s.entries), func(e entry) bool {
		dir, name := path.Split(e.path)
		isCredential := e.kind == credential || namedLikeCredential(name)
		if !e.mode.IsRegular() || !isCredential {
			return false
		}
		if scopes == nil {
			scopes = map[string]scope{}
			top.each(func(f *folder) { scopes[f.path] = f.scope })
		}
		if scopes[dir].asksFor(name) {
			return false
		}
		s.Warnings = append(s.Warnings, fmt.Sprintf(
			"%q may hold a secret and git does not track it, so it stays here: pass variables with --secret-file, or send it with the line !%s in %s",
			e.path, e.path, stintIgnoreName))
		return true
	})
}

// warnOfLFSPointers names the files that stand in for content which the job will not get.
func (s *Snapshot) warnOfLFSPointers() {
	var pointers []string
	for i := range s.entries {
		if s.entries[i].kind == lfsPointer {
			pointers = append(pointers, s.entries[i].path)
		}
	}
	if len(pointers) == 0 {
		return
	}
	first := pointers[0]
	if first == "." {
		first = path.Base(s.root)
	}
	warning := fmt.Sprintf("%q is a Git LFS pointer, so the job will not get its content", first)
	if len(pointers) > 1 {
		warning = fmt.Sprintf("%q and %d more are Git LFS pointers, so the job will not get their content", first, len(pointers)-1)
	}
	s.Warnings = append(s.Warnings, warning+": run `git lfs pull`")
}
