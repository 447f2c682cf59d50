//go:build e2e

package kubernetes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
)

var creationYear = regexp.MustCompile(`"creationTimestamp": ?"\d{4}`)

// serveAsOld has every object that is listed by its metadata seem years old.
func serveAsOld(w http.ResponseWriter, r *http.Request, server http.Handler) {
	if !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata") {
		server.ServeHTTP(w, r)
		return
	}
	reply := httptest.NewRecorder()
	server.ServeHTTP(reply, r)
	w.WriteHeader(reply.Code)
	fmt.Fprint(w, creationYear.ReplaceAllString(reply.Body.String(), `"creationTimestamp":"2020`))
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
	u.Contains(fmt.Sprint(all), "service/orphaned-", "secret/orphaned-", "configmap/orphaned-")

	u.Stint("prune", "--older-than", "0s")
	u.Equal(u.stintsObjects(), all)
	u.throughProxy(serveAsOld)
	u.Stint("prune", "--older-than", "0s")
	u.Equal(u.stintsObjects(), used)
	u.Stint("rm", "kept")
	u.Stint("prune", "--older-than", "0s")
	u.Equal(u.stintsObjects(), "[]")
}

func TestAJobThatIsSubmittedDuringAPruneKeepsTheAgent(t *testing.T) {
	u := newUser(t)
	u.submit("--id", "earlier", "--hold", "--", "true")
	u.Stint("rm", "earlier")
	// The submit finds every part in place, just before the prune deletes them.
	var submit sync.Once
	u.throughProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/configmaps/stint-agent-") {
			submit.Do(func() { u.submit("--id", "beside", "--hold", "--", "true") })
		}
		serveAsOld(w, r, server)
	})
	u.Stint("prune", "--older-than", "0s")
	u.Stint("release", "beside")
	u.Stint("wait", "beside")
}
