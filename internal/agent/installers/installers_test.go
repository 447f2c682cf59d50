package installers

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/stintml/stint/internal/agent/launch"
)

const (
	wheelName = "uv-9.1.0-py3-none-any.whl"
	password  = "open-sesame"
)

func TestMain(m *testing.M) {
	firstPause = time.Millisecond
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a machine whose programs are text files. Running one prints it.
type node struct {
	*testing.T
	cache string
	env   map[string]string
}

func newNode(t *testing.T) node {
	return node{T: t, cache: filepath.Join(t.TempDir(), "cache"), env: map[string]string{"HOME": t.TempDir()}}
}

func (n node) find(ctx context.Context, tool tool, from registry) (path, log string, err error) {
	var written strings.Builder
	replica := &launch.Replica{CacheDir: n.cache, Log: &written, Run: func(_ context.Context, p launch.Process) (int, error) {
		text, err := os.ReadFile(p.Argv[0])
		if err == nil {
			_, err = p.Stdout.Write(text)
		}
		return 0, err
	}}
	path, err = tool.find(ctx, replica, n.env, from)
	return path, written.String(), err
}

// wantPinned checks that the node ends up with the pinned release, and returns its path.
func (n node) wantPinned(tool tool, from registry) string {
	n.Helper()
	path, log, err := n.find(n.Context(), tool, from)
	want := filepath.Join(n.cache, "tools", tool.name+"-"+tool.version+"-"+platform, "bin", tool.name)
	if err != nil || path != want || strings.Contains(log, password) {
		n.Errorf("got %q, %v and the log %q, want %q", path, err, log, want)
	}
	return path
}

// wantError checks the message, and that nothing but the lock is left in the cache.
func (n node) wantError(tool tool, from registry, parts ...string) {
	n.Helper()
	_, log, err := n.find(n.Context(), tool, from)
	if err == nil {
		n.Fatal("there was no error")
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			n.Errorf("%q is missing from: %v", part, err)
		}
	}
	if strings.Contains(log+err.Error(), password) {
		n.Errorf("the password is in %q or in: %v", log, err)
	}
	entries, _ := os.ReadDir(filepath.Join(n.cache, "tools"))
	for _, entry := range entries {
		if entry.IsDir() {
			n.Errorf("%s was left in the cache", entry.Name())
		}
	}
}

func zipOf(t *testing.T, name, content string) []byte {
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	member, err := writer.Create(name)
	check(t, err)
	_, err = io.WriteString(member, content)
	check(t, errors.Join(err, writer.Close()))
	return archive.Bytes()
}

func pin(path string, content []byte, member, place string) pinnedPackage {
	digest := fmt.Sprintf("%x", sha256.Sum256(content))
	return pinnedPackage{path: path, size: int64(len(content)), sha256: digest, files: map[string]string{member: place}}
}

// smallUV returns uv with a release whose program prints output, and the wheel of that release.
func smallUV(t *testing.T, output string) (tool, []byte) {
	wheel := zipOf(t, "uv-9.1.0.data/scripts/uv", output)
	small := uv()
	small.version = "9.1.0"
	small.packages = map[string][]pinnedPackage{platform: {pin("packages/"+wheelName, wheel, "uv-9.1.0.data/scripts/uv", "bin/uv")}}
	return small, wheel
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

// files is a registry that has each package at its pinned path.
func files(address string) registry { return registry{address: address, flag: "--package-index"} }

func withPassword(address string) string {
	return strings.Replace(address, "://", "://me:"+password+"@", 1)
}

func TestTheNodesOwnProgramIsUsedIfItIsRecentEnough(t *testing.T) {
	for name, test := range map[string]struct {
		programs map[string]string
		want     string
	}{
		"on PATH":                 {map[string]string{"first": "uv 0.12.0 (x86_64)", ".local/bin": "uv 0.13.0"}, "first"},
		"a later major version":   {map[string]string{"first": "uv 1.0.0"}, "first"},
		"behind an old one":       {map[string]string{"first": "uv 0.9.30", "second": "uv 0.12.1"}, "second"},
		"where its script put it": {map[string]string{".local/bin": "uv 0.12.1"}, ".local/bin"},
		"too old":                 {map[string]string{"first": "uv 0.11.9"}, ""},
		"another program":         {map[string]string{"first": "usage: uv FILE"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			tool, wheel := smallUV(t, "uv 9.1.0")
			from := files(serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel) }).URL)
			n := newNode(t)
			want := n.wantPinned(tool, from)
			home := n.env["HOME"]
			n.env["PATH"] = home + "/first:" + home + "/second"
			for dir, output := range test.programs {
				check(t, launch.WriteFile(filepath.Join(home, dir, "uv"), []byte(output), 0o755))
			}
			if test.want != "" {
				want = filepath.Join(home, test.want, "uv")
			}
			if got, _, err := n.find(t.Context(), tool, from); got != want {
				t.Errorf("got %q and %v, want %q", got, err, want)
			}
		})
	}
}

func TestTwentyTrialsDownloadOnce(t *testing.T) {
	tool, wheel := smallUV(t, "uv 9.1.0")
	var requests atomic.Int32
	from := files(serve(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write(wheel)
	}).URL)
	n := newNode(t)
	var trials sync.WaitGroup
	for range 20 {
		trials.Go(func() { n.wantPinned(tool, from) })
	}
	trials.Wait()
	if requests.Load() != 1 {
		t.Errorf("there were %d downloads", requests.Load())
	}

	// A site's purge takes files and leaves their folders.
	check(t, os.Remove(n.wantPinned(tool, from)))
	if info, err := os.Stat(n.wantPinned(tool, from)); err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("after a purge there is no program: %v", err)
	}
}

func TestAnIndexSaysWhereTheWheelIs(t *testing.T) {
	for name, page := range map[string]string{
		"JSON":              `{"files": [{"filename": "uv-1.whl", "url": "x"}, {"filename": "WHEEL", "url": "../../blobs/WHEEL?a=1&b=2"}]}`,
		"HTML":              `<a href="uv-1.whl">x</a><A data-requires-python=">=3.8" HREF='../../blobs/WHEEL?a=1&amp;b=2#sha256=0'>WHEEL</A>`,
		"HTML with a base":  `<base href="/team/blobs/"><a href=WHEEL?a=1&b=2>WHEEL</a>`,
		"an absolute link ": `<a href="http://HOST/team/blobs/WHEEL?a=1&b=2">WHEEL</a>`,
	} {
		t.Run(name, func(t *testing.T) {
			tool, wheel := smallUV(t, "uv 9.1.0")
			server := serve(t, func(w http.ResponseWriter, r *http.Request) {
				switch _, given, _ := r.BasicAuth(); {
				case given != password:
					w.WriteHeader(http.StatusUnauthorized)
				case r.RequestURI == "/simple/uv/":
					http.Redirect(w, r, "/team/simple/uv/", http.StatusFound)
				case r.RequestURI == "/team/simple/uv/":
					_, _ = strings.NewReplacer("WHEEL", wheelName, "HOST", r.Host).WriteString(w, page)
				case r.RequestURI == "/team/blobs/"+wheelName+"?a=1&b=2":
					_, _ = w.Write(wheel)
				default:
					http.NotFound(w, r)
				}
			})
			newNode(t).wantPinned(tool, packageIndex(withPassword(server.URL)+"/simple", nil))
		})
	}
}

func TestTheIndexsPasswordGoesToNoOtherServer(t *testing.T) {
	tool, wheel := smallUV(t, "uv 9.1.0")
	other := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the other server got the password")
		}
		_, _ = w.Write(wheel)
	})
	index := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `<a href="%s/%s">`, other.URL, wheelName) })
	newNode(t).wantPinned(tool, packageIndex(withPassword(index.URL), nil))
}

func TestWhichIndexIsAsked(t *testing.T) {
	for _, test := range []struct {
		mirror string
		env    map[string]string
		want   string
	}{
		{"", nil, "https://files.pythonhosted.org"},
		{"http://mirror", map[string]string{"UV_DEFAULT_INDEX": "http://uv"}, "http://mirror"},
		{"", map[string]string{"UV_DEFAULT_INDEX": "team=http://uv", "PIP_INDEX_URL": "http://pip"}, "http://uv"},
		{"", map[string]string{"UV_DEFAULT_INDEX": "http://me:a=b@uv"}, "http://me:a=b@uv"},
		{"", map[string]string{"PIP_INDEX_URL": "http://pip"}, "http://pip"},
	} {
		if got := packageIndex(test.mirror, test.env).address; got != test.want {
			t.Errorf("%q and %v gave %q, want %q", test.mirror, test.env, got, test.want)
		}
	}
}

func TestPixiComesFromCondaPackages(t *testing.T) {
	served := map[string][]byte{}
	tool := pixi()
	tool.packages = map[string][]pinnedPackage{}
	for name, member := range map[string]string{"pixi-1-0": "bin/pixi", "libgcc-1-0": "lib/libgcc_s.so.1"} {
		var compressed bytes.Buffer
		encoder, err := zstd.NewWriter(&compressed)
		check(t, err)
		writer := tar.NewWriter(encoder)
		const content = "pixi 0.69.0"
		check(t, writer.WriteHeader(&tar.Header{Name: "share/unwanted"}))
		check(t, writer.WriteHeader(&tar.Header{Name: member, Size: int64(len(content))}))
		_, err = io.WriteString(writer, content)
		check(t, errors.Join(err, writer.Close(), encoder.Close()))
		archive := zipOf(t, "pkg-"+name+".tar.zst", compressed.String())
		place := "conda-forge/linux-64/" + name + ".conda"
		served["/t/"+password+"/"+place] = archive
		tool.packages[platform] = append(tool.packages[platform], pin(place, archive, member, member))
	}
	server := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(served[r.URL.Path]) })
	program := newNode(t).wantPinned(tool, condaServer(server.URL+"/t/"+password+"/"))
	got, err := filepath.Glob(filepath.Join(program, "../../*/*"))
	if err != nil || len(got) != 2 || filepath.Base(got[1]) != "libgcc_s.so.1" {
		t.Errorf("the release holds %q: %v", got, err)
	}
}

func TestPassingFailuresAreRetried(t *testing.T) {
	tool, wheel := smallUV(t, "uv 9.1.0")
	var requests atomic.Int32
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			w.Header().Set("Content-Length", fmt.Sprint(len(wheel)))
			_, _ = w.Write(wheel[:10])
		case 3:
			_, _ = w.Write(wheel[:10])
		default:
			_, _ = w.Write(wheel)
		}
	})
	newNode(t).wantPinned(tool, files(server.URL))
}

func TestFailuresNameTheCauseAndTheWaysOut(t *testing.T) {
	tool, wheel := smallUV(t, "uv 9.1.0")
	answers := func(status int, body []byte) string {
		return withPassword(serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = w.Write(body)
		}).URL) + "/" + password
	}
	_, tampered := smallUV(t, "uv 9.1.1")
	wrongDigest := files(answers(http.StatusOK, tampered))
	for want, from := range map[string]registry{
		"should have " + tool.packages[platform][0].sha256: wrongDigest,
		"401 Unauthorized, so check the credentials":       files(answers(http.StatusUnauthorized, nil)),
		"502 Bad Gateway":            files(answers(http.StatusBadGateway, nil)),
		"does not list " + wheelName: packageIndex(answers(http.StatusOK, []byte("<html>")), nil),
		"not an http or https URL":   packageIndex("http://me:"+password+"@bad host/", nil),
	} {
		newNode(t).wantError(tool, from, "fetching uv 9.1.0", want, "--package-index", "install uv 0.12 or later")
	}

	gone := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel) })
	gone.Close()
	newNode(t).wantError(tool, condaServer(withPassword(gone.URL)), "this node has no network", "--conda-mirror", "install uv")

	broken, brokenWheel := smallUV(t, "")
	newNode(t).wantError(broken, files(answers(http.StatusOK, brokenWheel)), "does not run on this node", "install uv")

	tool.packages = nil
	newNode(t).wantError(tool, wrongDigest, "cannot fetch one for "+platform, "install it on the node")
}

func TestACancelledDownloadLeavesNothing(t *testing.T) {
	tool, wheel := smallUV(t, "uv 9.1.0")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(wheel[:10])
		_ = http.NewResponseController(w).Flush()
		cancel()
		<-r.Context().Done()
	})
	n := newNode(t)
	if _, _, err := n.find(ctx, tool, files(server.URL)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if left, _ := filepath.Glob(n.cache + "/tools/*/*"); len(left) > 0 {
		t.Errorf("%q was left", left)
	}
}

func TestTheJobsProxyIsUsed(t *testing.T) {
	tool, wheel := smallUV(t, "uv 9.1.0")
	proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI == "http://mirror.invalid/packages/"+wheelName {
			_, _ = w.Write(wheel)
		}
	})
	n := newNode(t)
	n.env["http_proxy"] = proxy.URL
	n.env["no_proxy"] = "other.invalid"
	n.wantPinned(tool, files("http://mirror.invalid"))
}

func TestTheJobsCertificatesAreTrusted(t *testing.T) {
	tool, wheel := smallUV(t, "uv 9.1.0")
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(wheel) }))
	defer server.Close()
	newNode(t).wantError(tool, files(server.URL), "does not trust", "SSL_CERT_FILE")

	file := filepath.Join(t.TempDir(), "site.pem")
	check(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	for name, value := range map[string]string{"SSL_CERT_FILE": file, "SSL_CERT_DIR": filepath.Dir(file), "REQUESTS_CA_BUNDLE": file} {
		n := newNode(t)
		n.env[name] = value
		n.wantPinned(tool, files(server.URL))
	}
}

func TestEveryPinIsOfItsToolsRelease(t *testing.T) {
	for _, tool := range []tool{uv(), pixi()} {
		for platform, packages := range tool.packages {
			if name := path.Base(packages[0].path); !strings.HasPrefix(name, tool.name+"-"+tool.version+"-") {
				t.Errorf("%s on %s is not version %s", name, platform, tool.version)
			}
		}
	}
}

func FuzzFindLink(f *testing.F) {
	f.Add([]byte(`<base href="/x/"><a title=">" href='` + wheelName + `#sha256=0'>`))
	f.Add([]byte(`<a href=%zz><a href="`))
	f.Add([]byte(`{"files": [{"filename": "` + wheelName + `", "url": "../x"}]}`))
	page := &url.URL{Scheme: "https", User: url.UserPassword("me", password), Host: "index.invalid", Path: "/simple/uv/"}
	f.Fuzz(func(t *testing.T, text []byte) {
		link := findLink(text, page, wheelName)
		if link != nil && link.User == page.User && link.Host != page.Host {
			t.Errorf("%q sends the credentials to %s", text, link.Host)
		}
	})
}
