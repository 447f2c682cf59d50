package jobhttp

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// proxies holds the values of HTTP_PROXY, HTTPS_PROXY and NO_PROXY. net/http reads those only from the
// process's own environment, and x/net's httpproxy would add a second copy of the Unicode tables to the agent.
type proxies struct{ http, https, except string }

// choose returns the proxy for an address, or nil if there is none. It follows the rules of net/http.
func (p proxies) choose(address *url.URL) *url.URL {
	proxy, defaultPort := p.http, "80"
	if address.Scheme == "https" {
		proxy, defaultPort = p.https, "443"
	}
	host := strings.ToLower(address.Hostname())
	port := cmp.Or(address.Port(), defaultPort)
	ip, _ := netip.ParseAddr(host)
	exempt := slices.ContainsFunc(strings.Split(strings.ToLower(p.except), ","), func(entry string) bool {
		return exempts(strings.TrimSpace(entry), host, port)
	})
	if proxy == "" || exempt || host == "localhost" || ip.IsLoopback() {
		return nil
	}
	asWritten, err := url.Parse(proxy)
	if err == nil && asWritten.Scheme != "" && asWritten.Host != "" {
		return asWritten
	}
	withScheme, _ := url.Parse("http://" + proxy)
	return cmp.Or(withScheme, asWritten)
}

// exempts reports whether an entry of NO_PROXY covers a host and port.
func exempts(entry, host, port string) bool {
	if entry == "*" {
		return true
	}
	ip, _ := netip.ParseAddr(host)
	ip = ip.WithZone("").Unmap()
	if _, network, err := net.ParseCIDR(entry); err == nil {
		return network.Contains(ip.AsSlice())
	}
	if name, onlyPort, err := net.SplitHostPort(entry); err == nil {
		if onlyPort != "" && onlyPort != port {
			return false
		}
		entry = name
	}
	switch {
	case ip.IsValid():
		return net.ParseIP(entry).Equal(ip.AsSlice())
	case entry == "" || net.ParseIP(entry) != nil:
		return false
	case strings.HasPrefix(entry, "*."), strings.HasPrefix(entry, "."):
		return strings.HasSuffix(host, strings.TrimPrefix(entry, "*"))
	}
	return host == entry || strings.HasSuffix(host, "."+entry)
}
