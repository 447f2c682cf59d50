//go:build e2e

package kubernetes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

// later has every object that is listed by its metadata seem years old.
func (u *user) later() {
	created := regexp.MustCompile(`"creationTimestamp": ?"\d{4}`)
	u.throughProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
			server.ServeHTTP(w, r)
			return
		}
		reply := httptest.NewRecorder()
		server.ServeHTTP(reply, r)
		w.WriteHeader(reply.Code)
		fmt.Fprint(w, created.ReplaceAllString(reply.Body.String(), `"creationTimestamp":"2020`))
	})
}

func (u *user) stintsObjects() []string {
	return strings.Fields(u.ns.Kubectl(u, "get", "configmaps,secrets,services", "-l", "app.kubernetes.io/managed-by=stint", "-o", "name"))
}

func TestPruneRemovesOrphansAndAgentsOnceTheyAreOld(t *testing.T) {
	u := newUser(t)
	u.submit("--id", "kept", "--hold", "--", "true")
	used := u.stintsObjects()
	u.submit("--id", "orphaned", "--hold", "--nodes", "2", "--", "true")
	u.ns.Kubectl(t, "delete", "job", "orphaned", "--cascade=orphan")
	all := u.stintsObjects()
	u.contains(fmt.Sprint(all), "service/orphaned-", "secret/orphaned-", "configmap/orphaned-")

	u.stint("prune", "--older-than", "0s")
	u.equal(u.stintsObjects(), all)
	u.later()
	u.stint("prune", "--older-than", "0s")
	u.equal(u.stintsObjects(), used)
	u.stint("rm", "kept")
	u.stint("prune", "--older-than", "0s")
	u.equal(u.stintsObjects(), "[]")
}

func TestPruneCollectsTheFilesOfJobsThatTheClusterDeleted(t *testing.T) {
	u := newUser(t, onClaim)
	jobs := filepath.Join(u.ns.Claim(t, "scratch"), "stint", "jobs")
	// Another cluster may share the storage.
	u.check(os.MkdirAll(filepath.Join(jobs, "theirs", "attempts"), 0o777))
	u.check(os.Chmod(jobs, 0o777))
	u.check(os.Chmod(filepath.Dir(jobs), 0o777))
	stored := func() (names []string) {
		entries, err := os.ReadDir(jobs)
		u.check(err)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return names
	}
	pulled := u.start("run", "--id", "pulled", "--", "touch", "model")
	u.submit("--id", "unpulled", "--sweep", "n=1,2", "--", "touch", "model")
	u.submit("--id", "present", "--", "touch", "model")
	pulled.exits(0)
	u.stint("wait", "unpulled", "present")
	u.ns.Kubectl(t, "delete", "job", "pulled", "unpulled", "--cascade=foreground")
	u.contains(u.fails(job.ExitStint, "run", "--id", "pulled", "--", "true"), "holds an earlier job", "stint prune")
	all := stored()

	u = u.elsewhere()
	u.stint("prune", "--older-than", "1h", "--force")
	u.equal(stored(), all)
	u.equal(u.stint("prune", "--older-than", "0s", "--force", "--dry-run"), "present\npulled\nunpulled\n")
	u.equal(stored(), all)
	u.contains(u.fails(0, "prune", "--older-than", "0s"), "deleted 1 job", "(present, unpulled)", "from pvc://scratch/stint/jobs/unpulled")
	u.contains(fmt.Sprint(stored()), "[present theirs unpulled", "unpulled.0 unpulled.1]")
	u.stint("prune", "--older-than", "0s", "--force")
	u.equal(stored(), "[theirs]")
	u.equal(u.ns.Kubectl(t, "get", "configmaps", "-l", "stintml.github.io/part=receipt", "-o", "name"), "")
}
