//go:build e2e && linux

package standin

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
)

// QueueKind is how a Queue orders its jobs.
type QueueKind int

// The kinds of queue.
const (
	FirstInFirstOut QueueKind = iota
	FairShare
	QuotaShare
)

// Queue is a job queue with its one service environment.
type Queue struct {
	Name string
	Kind QueueKind
	// Instances is the capacity limit.
	Instances int
	// Paused starts no job, as if other people's were ahead.
	Paused bool
	// Disabled is the state of the service environment.
	Disabled bool
	// NoCapacity leaves the jobs that have had their turn waiting for instances.
	NoCapacity bool
}

// SetQueue adds or changes a queue.
func (s *Service) SetQueue(q Queue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if existing, refused := s.queue(q.Name); refused == nil {
		*existing = q
	} else {
		s.queues = append(s.queues, &q)
	}
	s.dispatch()
}

func (s *Service) queue(name string) (*Queue, *refusal) {
	i := slices.IndexFunc(s.queues, func(q *Queue) bool { return q.Name == name || arn("batch", "job-queue", q.Name) == name })
	if i < 0 {
		return nil, clientError("JobQueue %s not found", name)
	}
	return s.queues[i], nil
}

// waiting returns a queue's jobs in the order of dispatch.
func (s *Service) waiting(q *Queue) []*serviceJob {
	jobs := slices.DeleteFunc(slices.Clone(s.jobs), func(j *serviceJob) bool { return j.queue != q || j.run != nil || j.ended() })
	priority := func(j *serviceJob) int {
		if j.Priority == nil || q.Kind == FirstInFirstOut {
			return 0
		}
		return *j.Priority
	}
	slices.SortStableFunc(jobs, func(a, b *serviceJob) int { return priority(b) - priority(a) })
	return jobs
}

func (j *serviceJob) resources() resourceConfig {
	var request struct{ ResourceConfig resourceConfig }
	_ = json.Unmarshal([]byte(j.Payload), &request) // SageMaker refuses it later
	return request.ResourceConfig
}

func (s *Service) inUse(q *Queue) (total int, byType map[string]int) {
	byType = map[string]int{}
	for _, j := range s.jobs {
		if j.queue == q && j.run != nil {
			r := j.resources()
			total += r.InstanceCount
			byType[r.InstanceType] += r.InstanceCount
		}
	}
	return total, byType
}

func (s *Service) dispatch() {
	for _, q := range s.queues {
		for _, j := range s.waiting(q) {
			if used, _ := s.inUse(q); s.closed || q.Paused || q.Disabled || used+j.resources().InstanceCount > q.Instances {
				break
			}
			var random [16]byte
			_, _ = rand.Read(random[:])
			name := fmt.Sprintf("AWSBatch%.23s%x", nonAlphanumeric.ReplaceAllString(j.JobName, "-"), random)
			resource := object{"name": "TrainingJobArn", "value": arn("sagemaker", "training-job", name)}
			j.Latest = object{"serviceResourceId": resource}
			j.ScheduledAt = now()
			if q.NoCapacity {
				j.Status = "SCHEDULED"
				j.StatusReason = "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY"
				continue
			}
			j.Status, j.StatusReason, j.run = "STARTING", "", s.newTraining(name, j)
			s.running.Go(func() {
				attempt := object{"serviceResourceId": resource, "startedAt": now()}
				s.finish(j, attempt, j.run.execute())
			})
		}
	}
}

const preemptedReason = "Preempted to return capacity to its quota share"

// finish applies the retry strategy to a training job that has ended. failure is "" for success.
func (s *Service) finish(j *serviceJob, attempt object, failure string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.dispatch()
	j.run, attempt["stoppedAt"], attempt["statusReason"] = nil, now(), failure
	var again bool
	if failure == preemptedReason {
		j.preempted = append(j.preempted, attempt)
		again = j.Preemption == nil || j.Preemption.Retries == nil || len(j.preempted) <= *j.Preemption.Retries
	} else {
		j.Attempts = append(j.Attempts, attempt)
		again = failure != "" && j.retries(failure)
	}
	switch {
	case j.IsTerminated:
		j.Status = "FAILED"
		j.StoppedAt = now()
	case again:
		j.Status = "RUNNABLE"
		j.StatusReason = failure
	case failure != "":
		j.Status = "FAILED"
		j.StatusReason = failure
		j.StoppedAt = now()
	default:
		j.Status = "SUCCEEDED"
		j.StoppedAt = now()
	}
}

func (j *serviceJob) retries(failure string) bool {
	if j.RetryStrategy == nil || len(j.Attempts) >= j.RetryStrategy.Attempts {
		return false
	}
	for _, rule := range j.RetryStrategy.Rules {
		if matches(rule.Reason, failure) {
			return rule.Action == "RETRY"
		}
	}
	return true
}

func (s *Service) withRun(id string, do func(*training)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j, refused := s.job(id); refused == nil && j.run != nil {
		do(j.run)
	}
}

// Preempt stops a running job, which then waits again.
func (s *Service) Preempt(id string) { s.withRun(id, func(t *training) { t.stop(preemptedReason) }) }

// Expire stops a running job as its MaxRuntimeInSeconds would.
func (s *Service) Expire(id string) { s.withRun(id, func(t *training) { t.stop(runtimeReason) }) }

// Crash kills a running job without warning, through SageMaker's own fault.
func (s *Service) Crash(id string) { s.withRun(id, func(t *training) { t.kill() }) }

// Forget drops a job, as Batch does some days after its end.
func (s *Service) Forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs = slices.DeleteFunc(s.jobs, func(j *serviceJob) bool { return j.JobID == id && j.run == nil })
}

// Jobs returns the status of each job by its name.
func (s *Service) Jobs() map[string][]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	jobs := map[string][]string{}
	for _, j := range s.jobs {
		jobs[j.JobName] = append(jobs[j.JobName], j.Status)
	}
	return jobs
}

func (s *Service) snapshot(in struct{ JobQueue string }) (any, *refusal) {
	q, refused := s.queue(in.JobQueue)
	if refused != nil {
		return nil, refused
	}
	front := []object{}
	shares := map[string][]object{}
	usage := []object{}
	for _, j := range s.waiting(q) {
		if j.Status != "RUNNABLE" || len(front) == 100 {
			continue
		}
		entry := object{"jobArn": j.JobArn, "earliestTimeAtPosition": j.CreatedAt}
		front = append(front, entry)
		if j.QuotaShare != "" && shares[j.QuotaShare] == nil {
			shares[j.QuotaShare] = []object{entry}
		}
	}
	_, byType := s.inUse(q)
	for unit, count := range byType {
		usage = append(usage, object{"capacityUnit": unit, "quantity": count})
	}
	return object{
		"frontOfQueue":       object{"jobs": front, "lastUpdatedAt": now()},
		"frontOfQuotaShares": object{"quotaShares": shares, "lastUpdatedAt": now()},
		"queueUtilization":   object{"totalCapacityUsage": usage, "lastUpdatedAt": now()},
	}, nil
}

// named returns the queues that names select, or with none all. An unknown name is no error.
func (s *Service) named(kind string, names []string) []*Queue {
	return slices.DeleteFunc(slices.Clone(s.queues), func(q *Queue) bool {
		return len(names) > 0 && !slices.Contains(names, q.Name) && !slices.Contains(names, arn("batch", kind, q.Name))
	})
}

func queueName(q *Queue) string { return q.Name }

func (s *Service) describeQueues(in struct {
	JobQueues  []string
	MaxResults *int
	NextToken  string
}) (any, *refusal) {
	queues, token, refused := page(s.named("job-queue", in.JobQueues), queueName, in.NextToken, in.MaxResults, 100)
	details := []object{}
	for _, q := range queues {
		detail := object{
			"jobQueueName": q.Name, "jobQueueArn": arn("batch", "job-queue", q.Name), "jobQueueType": "SAGEMAKER_TRAINING",
			"state": "ENABLED", "status": "VALID", "priority": 1, "computeEnvironmentOrder": []object{},
			"serviceEnvironmentOrder": []object{{"order": 1, "serviceEnvironment": arn("batch", "service-environment", q.Name)}},
		}
		if q.Kind != FirstInFirstOut {
			detail["schedulingPolicyArn"] = arn("batch", "scheduling-policy", "teams")
		}
		details = append(details, detail)
	}
	return withToken(object{"jobQueues": details}, token), refused
}

func (s *Service) describeEnvironments(in struct {
	ServiceEnvironments []string
	MaxResults          *int
	NextToken           string
}) (any, *refusal) {
	queues, token, refused := page(s.named("service-environment", in.ServiceEnvironments), queueName, in.NextToken, in.MaxResults, 100)
	details := []object{}
	for _, q := range queues {
		details = append(details, object{
			"serviceEnvironmentName": q.Name, "serviceEnvironmentArn": arn("batch", "service-environment", q.Name),
			"serviceEnvironmentType": "SAGEMAKER_TRAINING", "status": "VALID",
			"state":          map[bool]string{false: "ENABLED", true: "DISABLED"}[q.Disabled],
			"capacityLimits": []object{{"capacityUnit": "NUM_INSTANCES", "maxCapacity": q.Instances}},
		})
	}
	return withToken(object{"serviceEnvironments": details}, token), refused
}
