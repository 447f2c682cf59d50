package slurm

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/stintml/stint/job"
)

// resourceLimits holds lists such as cpu=64,gres/gpu=4. The keys are the words by which Slurm's codes say what a limit applies to.
type resourceLimits map[string]string

// explainLimit is [limitCause] with the limit's value, as far as the policy has that.
func (p *policy) explainLimit(spec *job.Spec, code string) job.Cause {
	cause := limitCause(code)
	r := requestOf(spec)
	for _, partition := range p.partitionsOf(r) {
		if strings.Contains(code, "MaxWall") {
			if limit := p.limitIn(r, partition); limit.time > 0 && !strings.HasPrefix(limit.owner, "partition ") {
				cause.Message = fmt.Sprintf("it asks for more time than the %s that %s allows", job.Duration(limit.time), limit.owner)
				return cause
			}
			continue
		}
		owner, scope, list := p.resourceLimitIn(r, partition, code)
		if list == "" {
			continue
		}
		if scope != "PerNode" && exceeds(spec, list) {
			cause = job.Cause{Reason: job.ReasonCannotFit, Permanent: true,
				Message: "it asks for more than its limit by itself", Fix: "ask for less, or change slurm.qos or slurm.account"}
		}
		shared := map[string]string{"PerJob": "each job", "PerNode": "a job on each node", "PerUser": "each user", "PerAccount": "each account", "Grp": "all its jobs together"}
		cause.Message += fmt.Sprintf("; %s allows %s %s", owner, shared[scope], list)
		return cause
	}
	return cause
}

// resourceLimitIn finds the limit that a code such as QOSMaxGRESPerUser or AssocGrpCpuLimit is about.
func (p *policy) resourceLimitIn(r request, partition partitionPolicy, code string) (owner, scope, list string) {
	countsOtherThings := strings.Contains(code, "Jobs") || strings.Contains(code, "Submit") || strings.Contains(code, "Minutes") || strings.Contains(code, "Wall")
	if countsOtherThings || strings.HasPrefix(code, "QOSMin") {
		return "", "", ""
	}
	for _, known := range []string{"PerJob", "PerNode", "PerUser", "PerAccount", "Grp"} {
		if strings.Contains(code, known) {
			scope = known
		}
	}
	a, qosName := p.placeOf(r, partition.name)
	switch {
	case strings.HasPrefix(code, "Assoc"):
		return "account " + a.account, scope, a.resources[scope]
	case p.qos[partition.qos].resources[scope] != "":
		qosName = partition.qos
	}
	return "QOS " + qosName, scope, p.qos[qosName].resources[scope]
}

// exceeds reports whether one run of a job needs more than a list of limits allows.
func exceeds(spec *job.Spec, list string) bool {
	needs := map[string]int{}
	for _, role := range spec.ResolvedRoles() {
		size := role.Resources
		needs["node"] += role.Count
		needs["cpu"] += role.Count * int(math.Ceil(cmp.Or(size.CPUs, 1)))
		needs["gres/gpu"] += role.Count * size.GPUs
		needs["gres/gpu:"+size.GPUType] += role.Count * size.GPUs
	}
	for item := range strings.SplitSeq(list, ",") {
		if resource, most, _ := strings.Cut(item, "="); isNumber(most) && needs[resource] > number(most) {
			return true
		}
	}
	return false
}

func isLimit(code string) bool {
	isAboutUse := strings.HasPrefix(code, "QOS") || strings.HasPrefix(code, "Assoc") || strings.HasPrefix(code, "Max")
	return isAboutUse && code != "QOSNotAllowed"
}

// limitCause explains the codes for limits. There are over a hundred, named by whose limit it is and what it counts.
func limitCause(code string) job.Cause {
	owner := "its account"
	if strings.HasPrefix(code, "QOS") {
		owner = "its QOS"
	}
	switch {
	case !isLimit(code):
		return job.Cause{Reason: job.ReasonQueued, Message: "it waits in the queue"}
	case strings.HasPrefix(code, "QOSMin"):
		return job.Cause{Reason: job.ReasonQuota, Message: "it asks for less than the minimum of its QOS", Fix: "ask for more, or change slurm.qos", Permanent: true}
	case strings.Contains(code, "MaxWall"):
		return job.Cause{Reason: job.ReasonCannotFit, Message: "it asks for more time than " + owner + " allows",
			Fix: "cancel it, and lower --timeout or slurm.time, or submit it with --until-done, which works within the limit", Permanent: true}
	case strings.Contains(code, "PerJob") || strings.Contains(code, "PerNode") || strings.HasPrefix(code, "MaxMemPer"):
		return job.Cause{Reason: job.ReasonCannotFit, Message: "it asks for more than " + owner + " allows one job",
			Fix: "ask for less, or change slurm.qos or slurm.account", Permanent: true}
	case strings.Contains(code, "Minutes") && !strings.Contains(code, "RunMinutes"):
		return job.Cause{Reason: job.ReasonQuota, Message: "the hours granted to " + owner + " do not cover it", Fix: "shorten slurm.time, or ask the administrators for more"}
	}
	return job.Cause{Reason: job.ReasonQuota, Message: "running jobs have reached a limit of " + owner, Fix: "it starts when one of them ends"}
}
