package installers

import (
	"cmp"
	"context"
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// registry is a server of packages.
type registry struct {
	// address may hold credentials, even in its path, so messages name only its host.
	address string
	// isIndex means that a simple index (PEP 503) says where the files are. Otherwise they lie at their pinned paths.
	isIndex bool
	// flag is how a user names a mirror of it.
	flag string
}

func condaServer(mirror string) registry {
	return registry{address: cmp.Or(mirror, "https://conda.anaconda.org"), flag: "--conda-mirror"}
}

// packageIndex returns the mirror, or else the index that env gives uv or pip, or else PyPI.
func packageIndex(mirror string, env map[string]string) registry {
	const flag = "--package-index"
	named := env["UV_DEFAULT_INDEX"]
	// uv accepts NAME=URL here.
	if name, address, found := strings.Cut(named, "="); found && !strings.Contains(name, "/") {
		named = address
	}
	for _, address := range []string{mirror, named, env["UV_INDEX_URL"], env["PIP_INDEX_URL"]} {
		if address != "" {
			return registry{address: address, isIndex: true, flag: flag}
		}
	}
	return registry{address: "https://files.pythonhosted.org", flag: flag}
}

func (r registry) host() string {
	if address, err := url.Parse(r.address); err == nil && address.Host != "" {
		return address.Host
	}
	return "the mirror"
}

// locate returns the address of a package.
func (r registry) locate(ctx context.Context, client *http.Client, pkg pinnedPackage) (*url.URL, error) {
	base, err := url.Parse(r.address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, &registryError{message: "the mirror's address is not an http or https URL"}
	}
	if !r.isIndex {
		return base.JoinPath(pkg.path), nil
	}
	file := path.Base(pkg.path)
	project, _, _ := strings.Cut(file, "-")
	response, err := get(ctx, client, base.JoinPath(project+"/"), "application/vnd.pypi.simple.v1+json, text/html;q=0.5")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	const largestPage = 64 << 20
	page, err := io.ReadAll(io.LimitReader(response.Body, largestPage))
	if err != nil {
		return nil, connectionError(base, err)
	}
	// Links are relative to where the redirects ended.
	address := findLink(page, response.Request.URL, file)
	if address == nil {
		return nil, &registryError{message: "the index at " + base.Host + " does not list " + file}
	}
	if address.User == nil && address.Scheme == base.Scheme && address.Host == base.Host {
		address.User = base.User
	}
	return address, nil
}

// findLink returns the address of a file in a project's page, which is JSON (PEP 691) or HTML (PEP 503), or nil.
func findLink(page []byte, pageAddress *url.URL, file string) *url.URL {
	var listing struct {
		Files []struct{ Filename, URL string }
	}
	if json.Unmarshal(page, &listing) == nil {
		for _, entry := range listing.Files {
			if address, err := pageAddress.Parse(entry.URL); err == nil && entry.Filename == file {
				return address
			}
		}
		return nil
	}
	link := regexp.MustCompile(`(?i)<(a|base)\s(?:[^>"']|"[^"]*"|'[^']*')*?\bhref\s*=\s*("[^"]*"|'[^']*'|[^\s>]+)`)
	for _, match := range link.FindAllSubmatch(page, -1) {
		address, err := pageAddress.Parse(html.UnescapeString(strings.Trim(string(match[2]), `"'`)))
		switch {
		case err != nil:
		case strings.EqualFold(string(match[1]), "base"):
			pageAddress = address
		case path.Base(address.Path) == file:
			return address
		}
	}
	return nil
}
