//go:build e2e

package frameworks

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func (p *project) git(args ...string) string {
	p.Helper()
	return strings.TrimSpace(p.exec(append([]string{"git", "-c", "user.name=Test", "-c", "user.email=test@example.org"}, args...)...).exits(0).stdout)
}

// commit makes the project a repository whose run.sh prints text, and returns the commit.
func (p *project) commit(text string) string {
	p.Helper()
	p.write("run.sh", "echo "+text)
	if _, err := os.Stat(filepath.Join(p.dir, ".git")); err != nil {
		p.git("init", "--initial-branch=main")
	}
	p.git("add", "run.sh")
	p.git("commit", "--message", text)
	return p.git("rev-parse", "HEAD")
}

func TestGitRefs(t *testing.T) {
	p := newProject(t)
	first := p.commit("first")
	p.git("tag", "--annotate", "--message", "v1", "v1")
	p.git("switch", "--create", "feature/x")
	side := p.commit("side")
	p.git("branch", "beef")
	p.git("switch", "main")
	p.commit("second")
	p.write("run.sh", "echo uncommitted")
	for ref, want := range map[string]string{"": "second", "@feature/x": "side", "@beef": "side", "@v1": "first", "@" + first: "first", "@" + side[:8]: "side"} {
		if got := p.stint("run", "--git", "file://"+p.dir+ref, "--", "run.sh").exits(0).stdout; got != want+"\n" {
			t.Errorf("at %q the job printed %q, want %s", ref, got, want)
		}
	}
	p.stint("run", "--git", p.dir+"@missing", "--", "run.sh").exits(128).prints("missing")
	p.runTemplate("git").exits(0).prints("running commit", "second")
}

func TestGitToken(t *testing.T) {
	p := newProject(t)
	p.commit("private")
	token := rand.Text()
	git, _ := exec.LookPath("git")
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + p.dir, "GIT_HTTP_EXPORT_ALL=1"}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if found := commandsWith(token); len(found) > 0 {
			t.Errorf("the token is in the arguments of %q", found)
		}
		if user, password, _ := r.BasicAuth(); user != "me" || password != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()

	p.env = append(p.env, "GIT_TOKEN=me:"+token, "WRONG=me:wrong", "no_proxy=127.0.0.1")
	p.run("--git", server.URL+"/.git", "--git-secret", "GIT_TOKEN", "--debug", "--", "sh", "-c", "sh run.sh; cat .git/config").exits(0).prints("private").omits(token)
	p.keptNowhere(token)
	p.stint("run", "--git", server.URL+"/.git", "--git-secret", "WRONG", "--", "run.sh").exits(128).prints("Authentication failed")
}

func TestGitSSHKey(t *testing.T) {
	p := slowProject(t)
	p.commit("private")
	keys := t.TempDir()
	for _, name := range []string{"host", "user"} {
		p.exec("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(keys, name)).exits(0)
	}
	key, err := os.ReadFile(filepath.Join(keys, "user"))
	if err == nil {
		err = os.MkdirAll("/run/sshd", 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	// sshd serves this one connection on its standard input, so no port is opened.
	sshd := fmt.Sprintf("/usr/sbin/sshd -i -f /dev/null -h %[1]s/host -o StrictModes=no -o AuthorizedKeysFile=%[1]s/user.pub", keys)
	p.env = append(p.env, "KEY="+strings.ReplaceAll(string(key), "\n", "\r\n"),
		fmt.Sprintf("GIT_SSH_COMMAND=ssh -F /dev/null -o UserKnownHostsFile=%s/known -o 'ProxyCommand=%s'", keys, sshd))
	p.run("--git", "localhost:"+p.dir, "--git-secret", "KEY", "--", "run.sh").exits(0).prints("private")
	p.keptNowhere(strings.Split(string(key), "\n")[3])
}
