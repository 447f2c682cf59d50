package standin

import (
	"encoding/json"
	"errors"
	"mime"
	"net/http"
	"path"
	"slices"
	"time"
)

type job struct {
	jobDetails
	ID          string    `json:"id"`
	CreatedBy   string    `json:"createdBy"`
	TimeCreated time.Time `json:"timeCreated"`
	State       string    `json:"lifecycleState"`

	artifactName string
	artifact     []byte
}

type runSummary struct {
	identity
	ID           string     `json:"id"`
	JobID        string     `json:"jobId"`
	CreatedBy    string     `json:"createdBy"`
	State        string     `json:"lifecycleState"`
	Details      string     `json:"lifecycleDetails,omitempty"`
	TimeAccepted time.Time  `json:"timeAccepted"`
	TimeStarted  *time.Time `json:"timeStarted,omitempty"`
	TimeFinished *time.Time `json:"timeFinished,omitempty"`
}

type run struct {
	runSummary
	Configuration *configuration `json:"jobConfigurationOverrideDetails,omitempty"`
	Nodes         *nodeGroups    `json:"jobNodeConfigurationOverrideDetails,omitempty"`
	Log           *logDetails    `json:"logDetails,omitempty"`

	job   *job
	lines []logLine
	// stop and kill end the run's processes, with and without a grace period.
	stop, kill func()
}

type logDetails struct {
	GroupID string `json:"logGroupId"`
	LogID   string `json:"logId"`
}

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

func (r *run) active() bool { return r.TimeFinished == nil }

func (r *run) enter(state, details string) {
	switch r.State, r.Details = state, details; state {
	case "IN_PROGRESS":
		r.TimeStarted = new(now())
	case "SUCCEEDED", "FAILED", "CANCELED":
		r.TimeFinished = new(now())
	}
}

func (s *Server) findJob(id string) *job {
	if i := slices.IndexFunc(s.jobs, func(j *job) bool { return j.ID == id }); i >= 0 {
		return s.jobs[i]
	}
	return nil
}

func (s *Server) findRun(id string) *run {
	if i := slices.IndexFunc(s.runs, func(r *run) bool { return r.ID == id }); i >= 0 {
		return s.runs[i]
	}
	return nil
}

// SetState moves a run that is not executed.
func (s *Server) SetState(runID, state, details string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.findRun(runID).enter(state, details)
}

// Live returns the OCIDs of the jobs and runs that are not deleted, oldest first.
func (s *Server) Live() (jobs, runs []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		if j.State != "DELETED" {
			jobs = append(jobs, j.ID)
		}
	}
	for _, r := range s.runs {
		if r.State != "DELETED" {
			runs = append(runs, r.ID)
		}
	}
	return jobs, runs
}

// Describe returns a job or run as JSON, as the service shows it.
func (s *Server) Describe(id string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found any = s.findRun(id)
	if j := s.findJob(id); j != nil {
		found = j
	}
	data, _ := json.Marshal(found)
	return data
}

// Visible returns every job, artifact and run: what others in the tenancy can read.
func (s *Server) Visible() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	data, _ := json.Marshal([]any{s.jobs, s.runs})
	for _, j := range s.jobs {
		data = append(data, j.artifact...)
	}
	return string(data)
}

func (s *Server) routeJobs(mux *http.ServeMux) {
	route := func(operation, method, pattern string, handle func(request) reply) {
		s.route(mux, operation, method+" /20190101/"+pattern, handle)
	}
	onJob := func(handle func(request, *job) reply) func(request) reply {
		return func(r request) reply {
			if j := s.findJob(r.PathValue("id")); j != nil {
				return handle(r, j)
			}
			return notFound()
		}
	}
	onRun := func(handle func(*run) reply) func(request) reply {
		return func(r request) reply {
			if found := s.findRun(r.PathValue("id")); found != nil {
				return handle(found)
			}
			return notFound()
		}
	}
	route("CreateJob", "POST", "jobs", s.createJob)
	route("ListJobs", "GET", "jobs", s.listJobs)
	route("GetJob", "GET", "jobs/{id}", onJob(func(_ request, j *job) reply { return ok(j) }))
	route("DeleteJob", "DELETE", "jobs/{id}", onJob(s.deleteJob))
	route("CreateJobArtifact", "POST", "jobs/{id}/artifact", onJob(createArtifact))
	route("HeadJobArtifact", "HEAD", "jobs/{id}/artifact/content", onJob(headArtifact))
	route("CreateJobRun", "POST", "jobRuns", s.createRun)
	route("ListJobRuns", "GET", "jobRuns", s.listRuns)
	route("GetJobRun", "GET", "jobRuns/{id}", onRun(func(r *run) reply { return ok(r) }))
	route("CancelJobRun", "POST", "jobRuns/{id}/actions/cancelJobRun", onRun(cancelRun))
	route("DeleteJobRun", "DELETE", "jobRuns/{id}", onRun(deleteRun))
	route("ListJobShapes", "GET", "jobShapes", listShapes)
	route("GetProject", "GET", "projects/{id}", func(r request) reply {
		if r.PathValue("id") != Project {
			return notFound()
		}
		return ok(map[string]string{"id": Project, "compartmentId": Compartment, "displayName": "test", "lifecycleState": "ACTIVE"})
	})
}

func knownCompartment(id string) bool { return id == Compartment || id == OtherCompartment }

func (s *Server) createJob(r request) reply {
	j := &job{ID: newOCID("datasciencejob"), CreatedBy: user, TimeCreated: now(), State: "CREATING"}
	if err := decodeStrictly(r.body, &j.jobDetails); err != nil {
		return invalid(err)
	} else if err := j.check(); err != nil {
		return invalid(err)
	} else if j.ProjectID != Project || !knownCompartment(j.CompartmentID) {
		return notFound()
	}
	// A job waits for its artifact, unless a container does its work.
	if !slices.ContainsFunc((&run{job: j}).nodes(), func(n node) bool { return n.Container == nil }) {
		j.State = "ACTIVE"
	}
	s.jobs = append(s.jobs, j)
	return ok(j)
}

func createArtifact(r request, j *job) reply {
	_, params, _ := mime.ParseMediaType(r.Header.Get("Content-Disposition"))
	switch name := params["filename"]; {
	case j.artifactName != "" || j.State == "DELETED":
		return wrongState(j.State)
	case r.ContentLength <= 0 || name == "" || path.Base(name) != name:
		return invalid(errors.New("content-length and a filename in content-disposition are required"))
	case j.State == "CREATING" && !slices.Contains([]string{".py", ".sh", ".zip", ".tar", ".gz"}, path.Ext(name)):
		return invalid(errors.New("the artifact's file type is not supported"))
	default:
		j.artifactName = name
		j.artifact = r.body
		j.State = "ACTIVE"
		return reply{status: http.StatusNoContent}
	}
}

func headArtifact(_ request, j *job) reply {
	if j.artifactName == "" {
		return notFound()
	}
	return reply{status: http.StatusOK, header: map[string]string{"Content-Disposition": "attachment; filename=" + j.artifactName}, body: j.artifact}
}

func (s *Server) deleteJob(r request, j *job) reply {
	related := slices.DeleteFunc(slices.Clone(s.runs), func(r *run) bool { return r.job != j || r.State == "DELETED" })
	switch {
	case j.State == "DELETED":
		return wrongState(j.State)
	case slices.ContainsFunc(related, (*run).active), len(related) > 0 && r.URL.Query().Get("deleteRelatedJobRuns") != "true":
		return refusal(http.StatusConflict, "Conflict", "The job has runs.")
	}
	for _, r := range related {
		r.State = "DELETED"
	}
	j.State = "DELETED"
	return reply{status: http.StatusAccepted, header: map[string]string{"opc-work-request-id": newOCID("datascienceworkrequest")}}
}

func (s *Server) createRun(r request) reply {
	var details runDetails
	if err := decodeStrictly(r.body, &details); err != nil {
		return invalid(err)
	}
	j := s.findJob(details.JobID)
	if j == nil || details.ProjectID != Project || !knownCompartment(details.CompartmentID) {
		return notFound()
	} else if err := details.check(j.jobDetails); err != nil {
		return invalid(err)
	} else if j.State != "ACTIVE" {
		return wrongState(j.State)
	}
	created := &run{job: j, Configuration: details.Configuration, Nodes: details.Nodes, runSummary: runSummary{
		identity: details.identity, ID: newOCID("datasciencejobrun"), JobID: j.ID, CreatedBy: user, State: "ACCEPTED", TimeAccepted: now(),
	}}
	if l := j.Logging; l != nil && l.Enabled {
		created.Log = (&logDetails{GroupID: l.GroupID, LogID: l.LogID})
		if l.AutoCreate {
			created.Log.LogID = newOCID("log")
		}
	}
	created.stop = func() { created.enter("CANCELED", "") }
	created.kill = func() {}
	s.runs = append(s.runs, created)
	if s.options.Execute {
		s.start(created)
	}
	return ok(created)
}

func cancelRun(r *run) reply {
	if !r.active() || r.State == "CANCELING" {
		return wrongState(r.State)
	}
	r.enter("CANCELING", "")
	r.stop()
	return reply{status: http.StatusAccepted}
}

func deleteRun(r *run) reply {
	if r.active() || r.State == "DELETED" {
		return wrongState(r.State)
	}
	r.State = "DELETED"
	return reply{status: http.StatusNoContent}
}

// list filters items, which are given oldest first, by the query's parameters.
func list[T any](r request, items []T, attributes func(T) map[string]string) reply {
	query := r.URL.Query()
	if !query.Has("compartmentId") || !slices.Contains([]string{"", "timeCreated"}, query.Get("sortBy")) {
		return invalid(errors.New("compartmentId is required, and sortBy must be timeCreated"))
	} else if !knownCompartment(query.Get("compartmentId")) {
		return notFound()
	}
	items = slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		for name, value := range attributes(item) {
			if query.Has(name) && query.Get(name) != value {
				return true
			}
		}
		return false
	})
	if query.Get("sortOrder") != "ASC" {
		slices.Reverse(items)
	}
	return page(r, items, 100, bare)
}

func (s *Server) listJobs(r request) reply {
	return list(r, s.jobs, func(j *job) map[string]string {
		return map[string]string{"compartmentId": j.CompartmentID, "projectId": j.ProjectID, "displayName": j.DisplayName, "lifecycleState": j.State}
	})
}

func (s *Server) listRuns(r request) reply {
	var summaries []runSummary
	for _, r := range s.runs {
		summaries = append(summaries, r.runSummary)
	}
	return list(r, summaries, func(r runSummary) map[string]string {
		return map[string]string{"compartmentId": r.CompartmentID, "jobId": r.JobID, "displayName": r.DisplayName, "lifecycleState": r.State}
	})
}

func listShapes(r request) reply {
	var items []map[string]any
	for _, name := range shapes {
		items = append(items, map[string]any{"name": name, "coreCount": 1, "memoryInGBs": 16, "shapeSeries": "GENERIC"})
	}
	return list(r, items, func(map[string]any) map[string]string { return nil })
}
