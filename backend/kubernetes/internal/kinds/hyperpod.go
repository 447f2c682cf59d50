package kinds

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/internal/base/merge"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const hyperPodGroup = "sagemaker.amazonaws.com"

// hyperPodJob leaves rendezvous, restarts, resizing and the watchdog to HyperPod's
// operator, which drives hyperpodrun in each pod. The agents do not meet.
type hyperPodJob struct{}

type hyperPodSpec struct {
	NprocPerNode  string            `json:"nprocPerNode"`
	ReplicaSpecs  []replicaSpec     `json:"replicaSpecs"`
	RunPolicy     hyperPodRunPolicy `json:"runPolicy"`
	ElasticPolicy *hyperPodElastic  `json:"elasticPolicy,omitempty"`
}

type hyperPodRunPolicy struct {
	CleanPodPolicy             string            `json:"cleanPodPolicy"`
	TTLSecondsAfterFinished    int32             `json:"ttlSecondsAfterFinished"`
	Suspend                    bool              `json:"suspend,omitempty"`
	JobMaxRetryCount           int               `json:"jobMaxRetryCount"`
	ActiveDeadlineSeconds      int64             `json:"activeDeadlineSeconds,omitempty"`
	StartupDeadlineSeconds     int64             `json:"startupDeadlineSeconds,omitempty"`
	FaultDeadlineSeconds       int64             `json:"faultDeadlineSeconds,omitempty"`
	WorkloadMode               string            `json:"workloadMode,omitempty"`
	RestartPolicy              *hyperPodRestart  `json:"restartPolicy,omitempty"`
	LogMonitoringConfiguration []hyperPodLogRule `json:"logMonitoringConfiguration,omitempty"`
}

type hyperPodRestart struct {
	EvalPeriodSeconds              int64 `json:"evalPeriodSeconds"`
	NumRestartBeforeFullJobRestart *int  `json:"numRestartBeforeFullJobRestart,omitempty"`
	MaxFullJobRestarts             *int  `json:"maxFullJobRestarts,omitempty"`
	MaxNumRepeatOffendersToAvoid   *int  `json:"maxNumRepeatOffendersToAvoid,omitempty"`
	ScaleUpSnoozeTimeInSeconds     int64 `json:"scaleUpSnoozeTimeInSeconds,omitempty"`
}

type hyperPodLogRule struct {
	Name                                string `json:"name"`
	LogPattern                          string `json:"logPattern"`
	StopPattern                         string `json:"stopPattern,omitempty"`
	ExpectedStartCutOffInSeconds        int64  `json:"expectedStartCutOffInSeconds,omitempty"`
	ExpectedRecurringFrequencyInSeconds int64  `json:"expectedRecurringFrequencyInSeconds,omitempty"`
	Operator                            string `json:"operator,omitempty"`
	MetricThreshold                     *int64 `json:"metricThreshold,omitempty"`
	MetricEvaluationDataPoints          int    `json:"metricEvaluationDataPoints,omitempty"`
}

type hyperPodElastic struct {
	MinReplicas                      int   `json:"minReplicas"`
	MaxReplicas                      int   `json:"maxReplicas"`
	ReplicaIncrementStep             int   `json:"replicaIncrementStep,omitempty"`
	ReplicaDiscreteValues            []int `json:"replicaDiscreteValues,omitempty"`
	ScalingTimeoutInSeconds          int64 `json:"scalingTimeoutInSeconds,omitempty"`
	GracefulShutdownTimeoutInSeconds int64 `json:"gracefulShutdownTimeoutInSeconds,omitempty"`
	FaultyScaleDownTimeoutInSeconds  int64 `json:"faultyScaleDownTimeoutInSeconds,omitempty"`
}

func (hyperPodJob) Info() Info {
	return Info{Name: "hyperpod", group: hyperPodGroup, plural: "hyperpodpytorchjobs", versions: []string{"v1"}, OperatorDecides: true, asksKueue: true}
}

func (hyperPodJob) Render(r *render.Job) (any, error) {
	options := cmp.Or(r.Options.HyperPod, &job.HyperPod{})
	roles := r.Spec.ResolvedRoles()
	retry := r.Spec.Retry
	switch {
	case cmp.Or(r.Spec.Framework, job.PyTorch) != job.PyTorch:
		return nil, r.Refuse("runs only the framework pytorch")
	case len(roles) > 1:
		return nil, r.Refuse("runs one role, since its operator gives out the ranks")
	case r.Spec.Interactive:
		return nil, r.Refuse("cannot give a job a terminal: use stint exec")
	case retry.Backoff != nil || retry.MaxBackoff != 0 || len(retry.Rules) > 0 || retry.Disruptions != nil:
		return nil, r.Refuse("is restarted by its operator: keep retries, and use kubernetes.hyperPod.restart in place of retry")
	case r.Spec.UntilDone:
		return nil, r.Refuse("is restarted by its operator, which cannot judge progress: use --retries in place of --until-done")
	case options.Spares < 0:
		return nil, job.Errorf(job.ErrInvalid, "kubernetes.hyperPod.spares is negative")
	}
	if err := placeOnHyperPod(r, options, roles[0]); err != nil {
		return nil, err
	}
	pod, err := r.NumberedPods(render.PodGroup{Role: roles[0]}, "")
	if err != nil {
		return nil, err
	}
	pod.Spec.Containers[0].Ports = append(pod.Spec.Containers[0].Ports, corev1.ContainerPort{ContainerPort: plan.HyperPodPort})
	// hyperpodrun writes here, which only root could do in most images.
	render.Mount(&pod.Spec, corev1.VolumeMount{Name: "hyperpod-config", MountPath: "/opt/ml/input/config"}, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	for label, value := range map[string]string{kueue.LabelQueue: r.Queue, kueue.LabelPriorityClass: r.PriorityClass} {
		if value != "" {
			pod.Labels[label] = value
		}
	}
	spec := hyperPodSpec{
		NprocPerNode: strconv.Itoa(r.ProcsPerNode(roles[0])),
		ReplicaSpecs: []replicaSpec{{Name: "pod", Replicas: roles[0].Count, Spares: options.Spares, Template: pod}},
	}
	spec.RunPolicy, err = hyperPodPolicy(r, options)
	if err != nil {
		return nil, err
	}
	spec.ElasticPolicy, err = hyperPodElasticity(r.Spec.Nodes, options.Elastic)
	if err != nil {
		return nil, err
	} else if spec.ElasticPolicy != nil {
		spec.ReplicaSpecs[0].MaxReplicas = r.Spec.Nodes.Max
	}

	// hyperpodrun takes no range of nodes. The operator tells it the number at each start.
	// At the level info its server logs each of the operator's polls.
	// By default it stops the workers with SIGKILL, and gives them 15 s after a SIGTERM of its own.
	launcher := []string{
		plan.HyperPodLauncher, "--nnodes=" + strconv.Itoa(roles[0].Count), "--server-log-level=critical",
		"--shutdown-signal=SIGTERM", fmt.Sprint("--shutdown-timeout=", seconds(job.Duration(r.Spec.GracePeriod()))),
	}
	if len(spec.RunPolicy.LogMonitoringConfiguration) > 0 {
		// It tries the rules on the workers' log files.
		launcher = append(launcher, "--tee=3", "--log-dir="+layout.WorkDir+"/hyperpod")
	}
	r.Plan.Spec.Framework = job.PyTorch
	r.Plan.Site.Operator = true
	r.Plan.Site.RetryInPlace = false
	r.Plan.Site.Launcher = append(launcher, options.LauncherArgs...)
	return custom[hyperPodSpec]{r.ObjectMeta(), spec}, nil
}

// placeOnHyperPod turns the settings that choose nodes into the options that pods are made from.
func placeOnHyperPod(r *render.Job, options *job.HyperPod, role job.Role) error {
	selector := map[string]string{}
	annotations := map[string]string{}
	if options.DeepHealthCheck {
		selector[hyperPodGroup+"/deep-health-check-status"] = "Passed"
	}
	if options.Partition != "" {
		if role.Resources.GPUs == 0 || r.Options.GPUResource != "" || !strings.HasPrefix(options.Partition, "mig-") {
			return job.Errorf(job.ErrInvalid,
				"kubernetes.hyperPod.partition is a name such as mig-1g.5gb, needs --gpus for the number of partitions, and excludes kubernetes.gpuResource")
		}
		r.Options.GPUResource = "nvidia.com/" + options.Partition
		selector["nvidia.com/mig.config.state"] = "success"
	}
	switch {
	case options.PreferredTopology != "" && options.RequiredTopology != "":
		return job.Errorf(job.ErrInvalid, "kubernetes.hyperPod has both preferredTopology and requiredTopology: keep one")
	case options.PreferredTopology != "":
		annotations[kueue.Group+"/podset-preferred-topology"] = options.PreferredTopology
	case options.RequiredTopology != "":
		annotations[kueue.Group+"/podset-required-topology"] = options.RequiredTopology
	}
	if len(annotations) > 0 && r.Queue == "" {
		return job.Errorf(job.ErrInvalid, "a HyperPod topology is honoured by Kueue, so it needs --queue")
	}
	r.Options.NodeSelector = merge.Maps(selector, r.Options.NodeSelector)
	r.Options.Annotations = merge.Maps(annotations, r.Options.Annotations)
	return nil
}

func hyperPodPolicy(r *render.Job, options *job.HyperPod) (policy hyperPodRunPolicy, err error) {
	policy = hyperPodRunPolicy{
		// The operator's defaults delete the pods, their logs and the job as soon as it ends.
		CleanPodPolicy: "None", TTLSecondsAfterFinished: *cmp.Or(r.TTLSeconds(), new(int32(-1))),
		Suspend: r.Spec.Hold, JobMaxRetryCount: r.Spec.Retries, WorkloadMode: options.WorkloadMode,
		ActiveDeadlineSeconds: seconds(options.ActiveDeadline), StartupDeadlineSeconds: seconds(r.Spec.StartTimeout),
		FaultDeadlineSeconds: seconds(options.FaultDeadline),
	}
	if snooze := cmp.Or(options.Elastic, &job.HyperPodElastic{}).ScaleUpSnooze; snooze != 0 || options.Restart != nil {
		restart := cmp.Or(options.Restart, &job.HyperPodRestart{})
		policy.RestartPolicy = &hyperPodRestart{
			seconds(cmp.Or(restart.Period, job.Duration(12*time.Hour))), restart.ProcessRestarts, restart.FullRestarts, restart.AvoidNodes, seconds(snooze),
		}
	}
	rules := slices.Clone(r.Spec.Watchdog)
	if limit := r.Spec.HangTimeout; limit != 0 {
		rules = append(rules, job.LogRule{Name: "hang-timeout", Pattern: ".+", Within: limit, Every: limit})
	}
	for i, rule := range rules {
		converted, err := hyperPodLogRules(rule, cmp.Or(rule.Name, fmt.Sprintf("rule-%d", i+1)))
		if err != nil {
			return policy, r.Refuse("%v", err)
		}
		policy.LogMonitoringConfiguration = append(policy.LogMonitoringConfiguration, converted...)
	}
	return policy, nil
}

// hyperPodLogRules returns one rule, or two if there is both a min and a max, since a HyperPod rule has one threshold.
func hyperPodLogRules(rule job.LogRule, name string) (rules []hyperPodLogRule, err error) {
	base := hyperPodLogRule{
		Name: name, LogPattern: rule.Pattern, StopPattern: rule.Until,
		ExpectedStartCutOffInSeconds: seconds(rule.Within), ExpectedRecurringFrequencyInSeconds: seconds(rule.Every),
	}
	for _, bound := range []struct {
		value    *float64
		operator string
	}{{rule.Min, "lt"}, {rule.Max, "gt"}} {
		if bound.value == nil {
			continue
		}
		if *bound.value != math.Trunc(*bound.value) || math.Abs(*bound.value) > math.MaxInt32 {
			return nil, fmt.Errorf("takes only whole numbers as a watchdog rule's min and max, and %s has %v", name, *bound.value)
		}
		limited := base
		limited.Operator = bound.operator
		limited.MetricThreshold = new(int64(*bound.value))
		limited.MetricEvaluationDataPoints = rule.Samples
		rules = append(rules, limited)
		base.Name += "-max"
	}
	if rules == nil {
		rules = append(rules, base)
	}
	return rules, nil
}

func hyperPodElasticity(nodes job.Nodes, options *job.HyperPodElastic) (*hyperPodElastic, error) {
	if !nodes.Elastic() {
		if options != nil {
			return nil, job.Errorf(job.ErrInvalid, "kubernetes.hyperPod.elastic needs --nodes MIN:MAX")
		}
		return nil, nil
	}
	options = cmp.Or(options, &job.HyperPodElastic{})
	both := options.Step > 0 && len(options.Sizes) > 0
	outOfRange := slices.ContainsFunc(options.Sizes, func(n int) bool { return n < nodes.Min || n > nodes.Max })
	if options.Step < 0 || both || outOfRange {
		return nil, job.Errorf(job.ErrInvalid, "kubernetes.hyperPod.elastic takes either a step from 1, or sizes within %s", nodes)
	}
	policy := &hyperPodElastic{
		nodes.Min, nodes.Max, options.Step, options.Sizes,
		seconds(options.ScalingTimeout), seconds(options.ShutdownTimeout), seconds(options.FaultyScaleDownTimeout),
	}
	if len(options.Sizes) == 0 {
		policy.ReplicaIncrementStep = max(options.Step, 1)
	}
	return policy, nil
}

func (hyperPodJob) Read(o *Object) (Progress, error) {
	var h struct {
		Spec struct {
			RunPolicy    struct{ Suspend bool }
			ReplicaSpecs []replicaSize
		}
		Status operatorStatus
	}
	err := o.decode(&h)
	p := h.Status.progress()
	p.Suspended = h.Spec.RunPolicy.Suspend
	for _, replicas := range h.Spec.ReplicaSpecs {
		p.GPUs += replicas.gpus()
	}
	return p, err
}

func (hyperPodJob) PodSelector(o *Object) string { return "HPJob=" + o.Name }

// Place reads the pod's name, JOB-GROUP-INDEX.
func (hyperPodJob) Place(o *Object, pod *corev1.Pod) Placement {
	return placeByRole(pod, strings.TrimSuffix(strings.TrimPrefix(pod.Name, o.Name+"-"), "-"+strconv.Itoa(nameIndex(pod))))
}

func (hyperPodJob) Suspend(ctx context.Context, api *kube.Client, o *Object, suspended bool) error {
	return setSpec(ctx, api, o, kube.Fields{"runPolicy": kube.Fields{"suspend": suspended}})
}

func (hyperPodJob) Scale(_ context.Context, _ *kube.Client, o *Object, _ int) error {
	return cannotScale(o, "HyperPod's operator resizes an elastic job by itself, as capacity comes and goes")
}
