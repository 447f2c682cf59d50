package standin

import (
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// objectsPerPage is far below the service's 1,000, so that ordinary tests turn pages.
const objectsPerPage = 7

type upload struct {
	file  string
	parts map[int][]byte
}

func etag(data []byte) string { return fmt.Sprintf("%x", md5.Sum(data)) }

func (s *Server) routeObjects(mux *http.ServeMux) {
	route := func(operation, method, pattern string, handle func(r request, file string) reply) {
		s.route(mux, operation, method+" /n/{namespace}/b/{bucket}/"+pattern, func(r request) reply {
			bucket := r.PathValue("bucket")
			object := r.PathValue("object")
			switch {
			case r.PathValue("namespace") != Namespace || bucket != Bucket && bucket != DataBucket:
				return refusal(http.StatusNotFound, "BucketNotFound", "Either the bucket named '%s' does not exist or you are not authorized to access it", bucket)
			case len(object) > 1024 || strings.ContainsAny(object, "\x00\r\n") || object != "" && !filepath.IsLocal(object):
				return invalid(errors.New("the object name is not valid"))
			case r.ContentLength < 0:
				return refusal(http.StatusLengthRequired, "MissingContentLength", "Content-Length is required")
			}
			return handle(r, filepath.Join(s.BucketDir(bucket), object))
		})
	}
	route("ListObjects", "GET", "o", listObjects)
	route("HeadObject", "HEAD", "o/{object...}", getObject)
	route("GetObject", "GET", "o/{object...}", getObject)
	route("PutObject", "PUT", "o/{object...}", func(r request, file string) reply {
		if _, err := os.Stat(file); err == nil && r.Header.Get("If-None-Match") == "*" {
			return refusal(http.StatusPreconditionFailed, "IfNoneMatchFailed", "The If-None-Match header is '*' but there is an existing entity")
		}
		return s.store(file, r.body)
	})
	route("DeleteObject", "DELETE", "o/{object...}", s.deleteObject)
	route("ListObjectVersions", "GET", "objectversions", s.listVersions)
	route("CreateMultipartUpload", "POST", "u", func(r request, bucket string) reply {
		var details struct{ Object string }
		if err := decodeStrictly(r.body, &details); err != nil || !filepath.IsLocal(details.Object) {
			return invalid(errors.New("object is required"))
		}
		id := rand.Text()
		s.uploads[id] = &upload{file: filepath.Join(bucket, details.Object), parts: map[int][]byte{}}
		return ok(map[string]any{"namespace": Namespace, "bucket": r.PathValue("bucket"), "object": details.Object, "uploadId": id, "timeCreated": now()})
	})
	route("UploadPart", "PUT", "u/{object...}", s.onUpload(uploadPart))
	route("CommitMultipartUpload", "POST", "u/{object...}", s.onUpload(s.commit))
	route("AbortMultipartUpload", "DELETE", "u/{object...}", s.onUpload(func(r request, _ *upload) reply {
		delete(s.uploads, r.URL.Query().Get("uploadId"))
		return reply{status: http.StatusNoContent}
	}))
}

func noObject() reply {
	return refusal(http.StatusNotFound, "ObjectNotFound", "The object was not found in the bucket")
}

// store renames a file into place, since running jobs read the same folder.
func (s *Server) store(file string, data []byte) reply {
	staged := filepath.Join(s.dir, "staged")
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(staged, data, 0o644), os.Rename(staged, file)); err != nil {
		return invalid(err)
	}
	s.addVersion(file, data, false)
	return reply{status: http.StatusOK, header: map[string]string{"ETag": rand.Text()}}
}

func getObject(r request, file string) reply {
	info, err := os.Lstat(file)
	if err != nil || !info.Mode().IsRegular() {
		return noObject()
	}
	answer := reply{status: http.StatusOK, header: map[string]string{"Last-Modified": info.ModTime().UTC().Format(http.TimeFormat)}}
	if r.Method == http.MethodHead {
		answer.header["Content-Length"] = strconv.FormatInt(info.Size(), 10)
		return answer
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return noObject()
	}
	answer.header["ETag"] = fmt.Sprint(info.ModTime().UnixNano())
	if wanted := r.Header.Get("If-Match"); wanted != "" && wanted != answer.header["ETag"] {
		return refusal(http.StatusPreconditionFailed, "IfMatchFailed", "The If-Match header does not match the entity")
	}
	start := 0
	if wanted := r.Header.Get("Range"); wanted != "" {
		if _, err := fmt.Sscanf(wanted, "bytes=%d-", &start); err != nil || start >= len(data) {
			return refusal(http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "The range cannot be satisfied")
		}
		answer.status = http.StatusPartialContent
		answer.header["Content-Range"] = fmt.Sprintf("bytes %d-%d/%d", start, len(data)-1, len(data))
	}
	answer.body = data[start:]
	return answer
}

// listObjects shows only regular files: a bucket has no links, and no empty folders.
func listObjects(r request, bucket string) reply {
	query := r.URL.Query()
	prefix := query.Get("prefix")
	found := map[string]fs.FileInfo{}
	var names []string
	top := filepath.Join(bucket, prefix[:strings.LastIndexByte(prefix, '/')+1])
	_ = filepath.WalkDir(top, func(file string, entry fs.DirEntry, _ error) error {
		name := strings.TrimPrefix(file, bucket+"/")
		if entry != nil && entry.Type().IsRegular() && strings.HasPrefix(name, prefix) {
			if i := strings.IndexByte(name[len(prefix):], '/'); i >= 0 && query.Get("delimiter") == "/" {
				names = append(names, name[:len(prefix)+i+1])
			} else if info, err := entry.Info(); err == nil {
				names = append(names, name)
				found[name] = info
			}
		}
		return nil
	})
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name < query.Get("start") })
	var listing struct {
		Objects  []map[string]any `json:"objects"`
		Prefixes []string         `json:"prefixes,omitempty"`
		Next     string           `json:"nextStartWith,omitempty"`
	}
	listing.Objects = []map[string]any{}
	if len(names) > objectsPerPage {
		names, listing.Next = names[:objectsPerPage], names[objectsPerPage]
	}
	for _, name := range names {
		info := found[name]
		if info == nil {
			listing.Prefixes = append(listing.Prefixes, name)
			continue
		}
		object := map[string]any{"name": name}
		for field, value := range map[string]any{"size": info.Size(), "timeModified": info.ModTime().UTC().Truncate(time.Millisecond)} {
			if strings.Contains(query.Get("fields"), field) {
				object[field] = value
			}
		}
		listing.Objects = append(listing.Objects, object)
	}
	return ok(listing)
}

func (s *Server) onUpload(handle func(request, *upload) reply) func(request, string) reply {
	return func(r request, file string) reply {
		if u := s.uploads[r.URL.Query().Get("uploadId")]; u != nil && u.file == file {
			return handle(r, u)
		}
		return refusal(http.StatusNotFound, "NoSuchUpload", "No such upload")
	}
}

func uploadPart(r request, u *upload) reply {
	number, err := strconv.Atoi(r.URL.Query().Get("uploadPartNum"))
	if err != nil || number < 1 || number > 10000 {
		return invalid(errors.New("uploadPartNum must be from 1 to 10000"))
	}
	u.parts[number] = r.body
	sum := md5.Sum(r.body)
	return reply{status: http.StatusOK, header: map[string]string{"ETag": etag(r.body), "opc-content-md5": base64.StdEncoding.EncodeToString(sum[:])}}
}

func (s *Server) commit(r request, u *upload) reply {
	var details struct {
		PartsToCommit []struct {
			PartNum int
			Etag    string
		}
		PartsToExclude []int
	}
	if err := decodeStrictly(r.body, &details); err != nil {
		return invalid(err)
	}
	var numbers []int
	for _, part := range details.PartsToCommit {
		numbers = append(numbers, part.PartNum)
		if part.Etag != etag(u.parts[part.PartNum]) {
			return invalid(fmt.Errorf("part %d has another ETag", part.PartNum))
		}
	}
	var whole []byte
	for _, number := range slices.Sorted(slices.Values(numbers)) {
		whole = append(whole, u.parts[number]...)
	}
	delete(s.uploads, r.URL.Query().Get("uploadId"))
	return s.store(u.file, whole)
}
