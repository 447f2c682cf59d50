package job

import "slices"

// Framework names a way of connecting the nodes of a job.
type Framework string

// The frameworks.
const (
	PyTorch    Framework = "pytorch"
	TensorFlow Framework = "tensorflow"
	MPI        Framework = "mpi"
	Horovod    Framework = "horovod"
	DeepSpeed  Framework = "deepspeed"
	Spark      Framework = "spark"
	Dask       Framework = "dask"
	JAX        Framework = "jax"
)

// FrameworkTraits is what stint knows about a framework, apart from how the agent starts it.
type FrameworkTraits struct {
	Name Framework
	// ExtraRoles are the roles that it uses besides main, worker and launcher.
	ExtraRoles []string
	// Elastic means that a job can change size while it runs.
	Elastic bool
	// OneProcess means that it runs one process on each node, which uses all of the node's GPUs.
	OneProcess bool
	// OneChief means that main and launcher are two names for the same role, so a job cannot have both.
	OneChief bool
	// ChiefDrives means that only rank 0 runs the command. It hands work to the other replicas, which need no command.
	ChiefDrives bool
	// RemoteShell means that its launcher can start the workers through ssh, as an MPI operator expects.
	RemoteShell bool
}

// frameworks is the one table of frameworks. A new one needs a row here and a launcher in internal/agent/framework.
var frameworks = []FrameworkTraits{
	{Name: PyTorch, Elastic: true},
	{Name: TensorFlow, ExtraRoles: []string{RolePS, RoleEvaluator}, OneProcess: true, OneChief: true},
	{Name: MPI, ChiefDrives: true, RemoteShell: true},
	{Name: Horovod, Elastic: true, ChiefDrives: true, RemoteShell: true},
	{Name: DeepSpeed, RemoteShell: true},
	{Name: Spark, ChiefDrives: true},
	{Name: Dask, ChiefDrives: true},
	{Name: JAX, OneProcess: true},
}

// Frameworks lists every Framework.
func Frameworks() []Framework {
	return frameworksWhere(func(FrameworkTraits) bool { return true })
}

func frameworksWhere(wanted func(FrameworkTraits) bool) []Framework {
	var names []Framework
	for _, traits := range frameworks {
		if wanted(traits) {
			names = append(names, traits.Name)
		}
	}
	return names
}

// Traits returns the zero value for a name that is empty or unknown.
func (f Framework) Traits() FrameworkTraits {
	for _, traits := range frameworks {
		if traits.Name == f {
			traits.ExtraRoles = slices.Clone(traits.ExtraRoles)
			return traits
		}
	}
	return FrameworkTraits{}
}

// UsesRole reports whether the framework connects replicas of a role. Any other role runs its command unchanged.
func (t FrameworkTraits) UsesRole(role string) bool {
	return role == RoleMain || role == RoleWorker || role == RoleLauncher || slices.Contains(t.ExtraRoles, role)
}

// frameworksOr names the frameworks that have a trait, for an error message.
func frameworksOr(wanted func(FrameworkTraits) bool) string {
	return joinWords(frameworksWhere(wanted), " or ")
}
