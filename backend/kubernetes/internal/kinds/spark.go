package kinds

import (
	"cmp"
	"context"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

const (
	sparkLabels    = "sparkoperator.k8s.io/"
	sparkDriver    = "spark-kubernetes-driver"
	sparkExecutor  = "spark-kubernetes-executor"
	defaultSpark   = "4.0.0"
	sparkSubmitter = `exec "${SPARK_HOME:+$SPARK_HOME/bin/}spark-submit" --deploy-mode client --properties-file /opt/spark/conf/spark.properties ` +
		`--conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" --conf "spark.executorEnv.SPARK_DRIVER_POD_IP=$SPARK_DRIVER_BIND_ADDRESS" "$@"`
)

// sparkApplication runs the agent in the driver's pod, where it starts spark-submit as the entrypoint of
// Spark's images would. Spark makes the executors, one for each worker, and they have no agent.
type sparkApplication struct{}

type sparkSpec struct {
	Type                string            `json:"type"`
	Mode                string            `json:"mode"`
	SparkVersion        string            `json:"sparkVersion"`
	Image               string            `json:"image"`
	ImagePullPolicy     string            `json:"imagePullPolicy,omitempty"`
	MainApplicationFile string            `json:"mainApplicationFile"`
	MainClass           string            `json:"mainClass,omitempty"`
	SparkConf           map[string]string `json:"sparkConf,omitempty"`
	Suspend             bool              `json:"suspend,omitempty"`
	TimeToLiveSeconds   *int32            `json:"timeToLiveSeconds,omitempty"`
	Driver              sparkPods         `json:"driver"`
	Executor            sparkPods         `json:"executor"`
}

type sparkPods struct {
	Instances      int                    `json:"instances,omitempty"`
	Image          string                 `json:"image"`
	Cores          int                    `json:"cores"`
	CoreRequest    string                 `json:"coreRequest,omitempty"`
	Memory         string                 `json:"memory,omitempty"`
	MemoryOverhead string                 `json:"memoryOverhead,omitempty"`
	ServiceAccount string                 `json:"serviceAccount,omitempty"`
	Template       corev1.PodTemplateSpec `json:"template"`
}

func (sparkApplication) Info() Info {
	return Info{Name: "spark", group: "sparkoperator.k8s.io", plural: "sparkapplications", versions: []string{"v1beta2"}}
}

func (sparkApplication) Render(r *render.Job) (any, error) {
	options := cmp.Or(r.Options.Spark, &job.SparkApplication{})
	roles := r.Spec.ResolvedRoles()
	driverRole := roles[0]
	executorRole := roles[len(roles)-1]
	driverAndExecutors := len(roles) == 2 && driverRole.Count <= 1 && executorRole.Name == job.RoleWorker
	program := slices.IndexFunc(driverRole.Command.Args, func(arg string) bool { return sparkType(arg) != "" })
	switch {
	case cmp.Or(r.Spec.Framework, job.Spark) != job.Spark:
		return nil, r.Refuse("runs only the framework spark")
	case r.Spec.Nodes.Elastic():
		return nil, r.Refuse("cannot be scaled: give one number of nodes, and set spark.dynamicAllocation in kubernetes.spark.conf")
	case len(roles) > 1 && !driverAndExecutors:
		return nil, r.Refuse("has one driver (the role main) and its executors (the role worker), and no other role")
	case program < 0:
		return nil, r.Refuse("needs a command that is a .py, .R or .jar file and its arguments")
	case r.Options.MemoryLimit != 0:
		return nil, r.Refuse("limits memory to what it asks for: remove kubernetes.memoryLimit")
	}
	file := driverRole.Command.Args[program]
	spec := sparkSpec{
		Type: sparkType(file), Mode: "cluster", SparkVersion: cmp.Or(options.Version, defaultSpark),
		Image: driverRole.Image, ImagePullPolicy: r.Options.ImagePullPolicy, MainClass: options.MainClass, SparkConf: options.Conf,
		Suspend: r.Suspended, TimeToLiveSeconds: r.TTLSeconds(),
		// Only a label: the agent has the command itself.
		MainApplicationFile: "local:///" + regexp.MustCompile(`[^A-Za-z0-9.-]`).ReplaceAllString(path.Base(file), "_"),
	}
	var err error
	spec.Driver, err = sparkGroup(r, driverRole, sparkDriver)
	if err != nil {
		return nil, err
	}
	// Spark adds arguments for the entrypoint that the agent replaces.
	main := &spec.Driver.Template.Spec.Containers[0]
	main.Command = append([]string{"sh", "-c", "set --\n" + main.Command[2]}, main.Command[3:]...)
	spec.Executor, err = sparkGroup(r, executorRole, sparkExecutor)
	if err != nil {
		return nil, err
	}
	spec.Executor.Instances = executorRole.Count
	withoutAgent(&spec.Executor.Template, executorRole.Env)

	r.Plan.Spec.Framework = job.Spark
	r.Plan.Site.Operator = true
	r.Plan.Site.Launcher = []string{"sh", "-c", sparkSubmitter, "spark-submit"}
	if options.MainClass != "" {
		r.Plan.Site.Launcher = append(r.Plan.Site.Launcher, "--class", options.MainClass)
	}
	// The driver is the job's only replica.
	alone := *r.Spec
	driverRole.Count = 1
	alone.Nodes = job.Nodes{}
	alone.Roles = []job.Role{driverRole}
	r.Spec = &alone
	return custom[sparkSpec]{r.ObjectMeta(), spec}, nil
}

func sparkType(file string) string {
	return map[string]string{".py": "Python", ".R": "R", ".jar": "Scala"}[path.Ext(file)]
}

// sparkGroup also gives the size in Spark's own fields, which override the template's.
func sparkGroup(r *render.Job, role job.Role, container string) (sparkPods, error) {
	pod, err := r.PodTemplate(role, render.PodOptions{Container: container})
	if err != nil {
		return sparkPods{}, err
	}
	group := sparkPods{
		Image: role.Image, ServiceAccount: r.Options.ServiceAccount, Template: pod,
		Cores: cmp.Or(r.Spec.ProcsPerNode, max(int(math.Ceil(role.Resources.CPUs)), 1)),
	}
	if cpus := pod.Spec.Containers[0].Resources.Requests.Cpu(); !cpus.IsZero() {
		group.CoreRequest = cpus.String()
	}
	if total := int(role.Resources.Memory >> 20); total > 0 {
		// The pod gets the heap plus an overhead, which is by default 40% of the heap for Python.
		const leastHeap = 512
		heap := max(total*5/7, leastHeap)
		if total <= heap {
			return group, r.Refuse("needs more than %dMi of memory for each node", leastHeap)
		}
		group.Memory = strconv.Itoa(heap) + "m"
		group.MemoryOverhead = strconv.Itoa(total-heap) + "m"
	}
	return group, nil
}

// withoutAgent leaves a pod to its image's entrypoint, and gives it the job's variables.
func withoutAgent(pod *corev1.PodTemplateSpec, env map[string]string) {
	main := &pod.Spec.Containers[0]
	main.Command = nil
	main.VolumeMounts = slices.DeleteFunc(main.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == layout.InputDir })
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == "stint-in" })
	delete(pod.Annotations, layout.AnnotationFirstRank)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		// The kubelet would expand $(NAME).
		main.Env = append(main.Env, corev1.EnvVar{Name: name, Value: strings.ReplaceAll(env[name], "$", "$$")})
	}
}

func (sparkApplication) Read(o *Object) (Progress, error) {
	type pods struct {
		replicaSize
		Instances *int
		GPU       struct{ Quantity int }
	}
	var s struct {
		Spec struct {
			Suspend          bool
			Driver, Executor pods
		}
		Status struct {
			ApplicationState                           struct{ State, ErrorMessage string }
			LastSubmissionAttemptTime, TerminationTime *metav1.Time
		}
	}
	err := o.decode(&s)
	status := s.Status
	p := Progress{State: job.Starting, Suspended: s.Spec.Suspend, Started: kube.TimeOf(status.LastSubmissionAttemptTime)}
	for _, group := range []pods{s.Spec.Driver, s.Spec.Executor} {
		group.Replicas = group.Instances
		p.GPUs += max(group.gpus(), group.count()*group.GPU.Quantity)
	}
	switch status.ApplicationState.State {
	case "RUNNING", "SUCCEEDING", "FAILING":
		p.State = job.Running
	case "COMPLETED":
		p.setState(job.Succeeded, status.TerminationTime)
	case "FAILED":
		p.setState(job.Failed, status.TerminationTime)
	}
	p.Message = status.ApplicationState.ErrorMessage
	return p, err
}

func (sparkApplication) PodSelector(o *Object) string {
	selector := sparkLabels + "app-name=" + o.Name
	if _, ours := o.Annotations[layout.AnnotationJob]; ours {
		selector += ",spark-role=driver"
	}
	return selector
}

func (sparkApplication) Place(_ *Object, pod *corev1.Pod) Placement {
	if pod.Labels["spark-role"] == "driver" {
		return Placement{Role: "driver", Container: sparkDriver}
	}
	return Placement{Role: "executor", Index: nameIndex(pod), Order: 1, Container: sparkExecutor}
}

func (sparkApplication) Suspend(ctx context.Context, api *kube.Client, o *Object, suspended bool) error {
	return setSpec(ctx, api, o, kube.Fields{"suspend": suspended})
}

func (sparkApplication) Scale(_ context.Context, _ *kube.Client, o *Object, _ int) error {
	return cannotScale(o, "its operator would run it again from the start; use Spark's dynamic allocation")
}
