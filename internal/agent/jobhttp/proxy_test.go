package jobhttp

import (
	"fmt"
	"net/url"
	"regexp"
	"testing"

	"golang.org/x/net/http/httpproxy"
)

// FuzzProxyChoice compares the choice with that of the package behind net/http.
func FuzzProxyChoice(f *testing.F) {
	for _, except := range []string{
		"", "*", "other.test, Mirror.test", ".mirror.test", "*.mirror.test", "irror.test", "mirror.test:443", "mirror.test:8080", ":80",
		"10.0.0.0/8", "10.1.2.3", "10.1.2.3:80", "2.3", "fd00::/8", "fd00::1", "[fd00::1]:8443",
	} {
		for _, host := range []string{"mirror.test", "a.mirror.test:8080", "10.1.2.3", "[fd00::1]:8443", "localhost:81", "127.0.0.2", "[::1]"} {
			f.Add("proxy.test:3128", except, host)
		}
	}
	for _, proxy := range []string{"", "https://me:pw@proxy.test", "socks5://proxy.test:1080", "not an address"} {
		f.Add(proxy, "", "mirror.test")
	}
	plainHost := regexp.MustCompile(`^([a-z0-9.-]+|\[[0-9a-f:.]+\])(:\d+)?$`)
	ascii := regexp.MustCompile(`^[ -~]*$`)
	f.Fuzz(func(t *testing.T, proxy, except, host string) {
		for _, scheme := range []string{"http", "https"} {
			address, err := url.Parse(scheme + "://" + host)
			if err != nil {
				return
			}
			got := proxies{http: proxy, https: "secure.test", except: except}.choose(address)
			want, _ := (&httpproxy.Config{HTTPProxy: proxy, HTTPSProxy: "secure.test", NoProxy: except}).ProxyFunc()(address)
			if plainHost.MatchString(host) && ascii.MatchString(except) && fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("%s with NO_PROXY=%q goes through %v, want %v", address, except, got, want)
			}
		}
	})
}
