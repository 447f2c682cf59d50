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

// commit makes the project a repository whose run.sh prints text.
func (p *project) commit(text string) {
	p.Helper()
	p.Write("run.sh", "echo "+text)
	p.Shell(`git init --initial-branch=main; git add run.sh; git -c user.name=Test -c user.email=test@example.org commit --message "$1"`, text)
}

func TestGitToken(t *testing.T) {
	p := newProject(t)
	p.commit("private")
	token := rand.Text()
	git, _ := exec.LookPath("git")
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + p.Project, "GIT_HTTP_EXPORT_ALL=1"}}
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

	p.Export("GIT_TOKEN=me:"+token, "WRONG=me:wrong", "no_proxy=127.0.0.1")
	p.run("--git", server.URL+"/.git", "--git-secret", "GIT_TOKEN", "--debug", "--", "sh", "-c", "sh run.sh; cat .git/config").Exits(0).Prints("private").Omits(token)
	p.WantNotStored(token)
	p.Try("run", "--git", server.URL+"/.git", "--git-secret", "WRONG", "--", "run.sh").Exits(128).Prints("Authentication failed")
}

func TestGitSSHKey(t *testing.T) {
	p := slowProject(t)
	p.commit("private")
	keys := t.TempDir()
	for _, name := range []string{"host", "user"} {
		p.Exec("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(keys, name)).Exits(0)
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
	p.Export("KEY="+strings.ReplaceAll(string(key), "\n", "\r\n"),
		fmt.Sprintf("GIT_SSH_COMMAND=ssh -F /dev/null -o UserKnownHostsFile=%s/known -o 'ProxyCommand=%s'", keys, sshd))
	p.run("--git", "localhost:"+p.Project, "--git-secret", "KEY", "--", "run.sh").Exits(0).Prints("private")
	p.WantNotStored(strings.Split(string(key), "\n")[3])
}
