package standin

import (
	"crypto/rand"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// version is a version of an object, or a delete marker. With [Options.Versioning] an overwrite or a delete adds one, and only
// a delete that names its ID removes one, as Oracle's Go SDK describes for Bucket.Versioning and DeleteObject.
type version struct {
	file, id string
	data     []byte
	isMarker bool
}

func (s *Server) addVersion(file string, data []byte, isMarker bool) {
	if s.options.Versioning {
		s.versions = append(s.versions, version{file, rand.Text(), data, isMarker})
	}
}

// AnyVersionHolds reports whether text is in any version of any object.
func (s *Server) AnyVersionHolds(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.versions, func(v version) bool { return strings.Contains(string(v.data), text) })
}

func (s *Server) deleteObject(r request, file string) reply {
	if id := r.URL.Query().Get("versionId"); id != "" && s.options.Versioning {
		return s.deleteVersion(file, id)
	}
	if info, err := os.Lstat(file); err != nil || info.IsDir() || os.Remove(file) != nil {
		return noObject()
	}
	s.addVersion(file, nil, true)
	answer := reply{status: http.StatusNoContent}
	if s.options.Versioning {
		answer.header = map[string]string{"is-delete-marker": "true"}
	}
	return answer
}

// deleteVersion makes the newest of the other versions the object.
func (s *Server) deleteVersion(file, id string) reply {
	i := slices.IndexFunc(s.versions, func(v version) bool { return v.file == file && v.id == id })
	if i < 0 || s.denied["DeleteObjectVersion"] {
		return noObject()
	}
	s.versions = slices.Delete(s.versions, i, i+1)
	_ = os.Remove(file)
	for _, v := range slices.Backward(s.versions) {
		if v.file == file {
			if !v.isMarker {
				_ = os.WriteFile(file, v.data, 0o644)
			}
			break
		}
	}
	return reply{status: http.StatusNoContent}
}

func (s *Server) listVersions(r request, bucket string) reply {
	all := s.versions
	if !s.options.Versioning {
		// Each object then has one version.
		top := filepath.Join(bucket, filepath.Dir(r.URL.Query().Get("prefix")))
		_ = filepath.WalkDir(top, func(file string, entry os.DirEntry, _ error) error {
			if entry != nil && entry.Type().IsRegular() {
				all = append(all, version{file: file, id: "only"})
			}
			return nil
		})
	}
	var items []map[string]any
	for _, v := range slices.Backward(all) {
		if name, ok := strings.CutPrefix(v.file, bucket+"/"); ok && strings.HasPrefix(name, r.URL.Query().Get("prefix")) {
			items = append(items, map[string]any{"name": name, "versionId": v.id, "isDeleteMarker": v.isMarker, "timeModified": now()})
		}
	}
	return page(r, items, objectsPerPage, func(items []map[string]any) any { return map[string]any{"items": items} })
}
