package job

// Sbatch marks a job whose command is a script for sbatch, and then its arguments. The script
// runs once, on the first node, so the job has one replica however many nodes it has.
type Sbatch struct {
	// Options are options of sbatch that override the script's lines. Once the
	// script has been read, they are all its options, each as --NAME or --NAME=VALUE.
	Options []string `json:"options,omitempty"`
	// Text is the script, once it has been read. It travels as a bundle, since it may hold a secret.
	Text string `json:"-"`
}

func (s *Spec) checkSbatch(p *problems) {
	if s.Sbatch == nil {
		return
	}
	p.addIf(len(s.Command.Args) == 0, "sbatch needs a command that is a list: the script, and then its arguments")
	p.addIf(s.Framework != "" || s.ProcsPerNode > 0 || len(s.Roles) > 0 || s.Nodes.Elastic(),
		"an sbatch script starts its own processes: leave out --framework, --procs-per-node, --role and --nodes MIN:MAX")
	p.addIf(s.runsPython() || s.Notebook != nil, "an sbatch script is the job's command: leave out the Python module, function or notebook")
	for _, option := range s.Sbatch.Options {
		p.addIf(!isPrintable(option), "sbatch option %q must be printable text", option)
	}
}
