package framework

import (
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/shell"
	"github.com/stintml/stint/job"
)

// mpi has rank 0 run mpirun, which starts the command on every node.
func mpi(r *replica) (launch.Launch, error) {
	if r.Slot.Rank == 0 && !r.launchesItself() && r.LookPath(r.env, "mpirun") == "" {
		return launch.Launch{}, launch.NotFound("an MPI job needs mpirun, from Open MPI or MPICH, and this node's PATH has none")
	}
	r.localOnly = len(r.members) == 1
	return remoteLaunch(r, remoteLauncher{argv: func(hosts []mpiHost) []string {
		return []string{"mpirun", "-np", strconv.Itoa(slots(hosts))}
	}})
}

// remoteLauncher is a program, such as mpirun, that starts workers on other nodes through ssh.
type remoteLauncher struct {
	// argv returns its command, without the worker's.
	argv func([]mpiHost) []string
	// addVariables, when set, adds to its environment.
	addVariables func(r *replica, env map[string]string) error
}

// remoteLaunch has every node serve remote commands. Rank 0 also runs a launcher: the user's command
// if that is one, and otherwise the given one.
func remoteLaunch(r *replica, launcher remoteLauncher) (launch.Launch, error) {
	key, err := r.key("remote launch")
	if err != nil {
		return launch.Launch{}, err
	}
	h := host{Listen: ":" + strconv.Itoa(r.self().Ports[0]), Key: key, Output: r.temp("output"), Roster: r.temp("workers")}
	if r.onLoopback() {
		h.Listen = address(r.self(), 0)
	}
	setMPIVariables(r)

	// Launchers pass their environment to other nodes, some of them in arguments, so the secrets are left
	// out. Each worker gets them from its own node.
	public := maps.Clone(r.env)
	maps.DeleteFunc(public, func(name, _ string) bool {
		_, secret := r.Secrets[name]
		return secret
	})
	tolerated := 0
	if r.Plan.Spec.Nodes.Elastic() {
		tolerated = alwaysRestarts
	}
	watch, err := watchFailures(r.temp("failures"), tolerated)
	if err != nil {
		return launch.Launch{}, err
	}
	work, err := worker{Argv: slices.Concat(r.wrapper, r.command), Env: public, Failures: watch.path, Output: h.Output, Roster: h.Roster}.save(r)
	var onMembers func([]launch.Member) error
	if err == nil && r.Slot.Rank == 0 {
		list := &hostList{replica: r, key: key, seen: map[int][]string{}}
		onMembers = func(members []launch.Member) error {
			_, err := list.write(members)
			return err
		}
		err = addLauncher(r, &h, list, work, launcher)
	}
	path := r.temp("host.json")
	if err == nil {
		err = saveJSON(path, &h)
	}
	if err != nil {
		watch.close()
		return launch.Launch{}, err
	}
	result := watch.launch(launch.Process{Argv: []string{r.Agent, hostCommand, path}, Env: r.env, Forwards: true})
	result.OnMembers = onMembers
	return result, nil
}

// setMPIVariables sets what the daemons and workers of every node need.
func setMPIVariables(r *replica) {
	// An MPI operator sets these for its own way of launching.
	r.unsetInherited("OMPI_MCA_orte_", "OMPI_MCA_plm_rsh_", "PRTE_MCA_plm_ssh_", "PRTE_MCA_prte_default_hostfile", "HYDRA_HOST_FILE", "HYDRA_LAUNCH", "I_MPI_HYDRA_")
	// Open MPI names these files by host, which replicas may share.
	for _, name := range []string{"OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"} {
		r.setDefault(name, r.tempDir)
	}
	if !r.onLoopback() {
		return
	}
	for _, name := range []string{"OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"} {
		r.setDefault(name, r.tempDir)
	}
	// If nodes share a host name, parts of Open MPI disagree on whether they are one node, and the job hangs.
	if len(r.members) > 1 {
		r.set("PMIX_HOSTNAME", r.Slot.Name())
	}
	r.setDefault("OMPI_MCA_btl_tcp_if_include", r.networkInterface())
}

func addLauncher(r *replica, h *host, list *hostList, work []string, launcher remoteLauncher) error {
	hosts, err := list.write(r.members)
	if err != nil {
		return err
	}
	h.LauncherEnv, err = launcherVariables(r)
	if err == nil && launcher.addVariables != nil {
		err = launcher.addVariables(r, h.LauncherEnv)
	}
	if err != nil {
		return err
	}
	if !r.localOnly {
		h.Withheld = []string{workerVariable}
	}
	if r.launchesItself() {
		h.Launcher = slices.Concat(r.wrapper, r.command)
		return nil
	}
	if !r.localOnly {
		h.Withheld = slices.AppendSeq(h.Withheld, maps.Keys(r.Secrets))
	}
	h.Generated = true
	h.Remote = r.Slot.Role.Name == job.RoleLauncher
	h.Launcher = append(launcher.argv(hosts), work...)
	return nil
}

// launchesItself reports whether the command is a launcher, and not what one should start.
func (r *replica) launchesItself() bool {
	ownCommand := !slices.Equal(r.Slot.Role.Command.Argv(), r.Plan.Spec.Command.Argv())
	isLauncher := r.Slot.Role.Name == job.RoleLauncher && ownCommand
	return isLauncher || r.calls("mpirun", "mpiexec", "horovodrun")
}

// launcherVariables points Open MPI or MPICH at the job's nodes, and at the agent's replacement for ssh.
func launcherVariables(r *replica) (map[string]string, error) {
	ssh, err := writeScript(r, "ssh/ssh", "exec %s %s %s \"$@\"\n", r.Agent, sshCommand, r.temp(peersFile))
	if err != nil {
		return nil, err
	}
	hostfile := r.temp(slotsHostfile)
	env := map[string]string{
		"STINT_HOSTFILE": hostfile, "PATH": r.env["PATH"],
		"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
		// Open MPI 4.
		"OMPI_MCA_orte_default_hostfile": hostfile, "OMPI_MCA_plm_rsh_agent": ssh, "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
		"OMPI_MCA_orte_keep_fqdn_hostnames": "1", "OMPI_MCA_hwloc_base_binding_policy": "none",
		// Open MPI 5.
		"PRTE_MCA_prte_default_hostfile": hostfile, "PRTE_MCA_plm_ssh_agent": ssh, "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
		"PRTE_MCA_prte_keep_fqdn_hostnames": "1", "PRTE_MCA_hwloc_default_binding_policy": "none",
		// MPICH.
		"HYDRA_HOST_FILE": r.temp(colonHostfile), "HYDRA_LAUNCHER": "ssh", "HYDRA_LAUNCHER_EXEC": ssh,
	}
	maps.DeleteFunc(env, func(name, _ string) bool {
		_, own := r.Slot.Role.Env[name]
		return own && name != "PATH"
	})
	for _, name := range []string{"mpirun", "mpiexec"} {
		if err := writeMPIRun(r, name); err != nil {
			return nil, err
		}
	}
	launch.PrependPath(env, "PATH", r.temp("mpi"))
	return env, nil
}

// writeMPIRun wraps the real mpirun in a script, for the settings that have no environment variable.
func writeMPIRun(r *replica, name string) error {
	real := r.LookPath(r.env, name)
	if real == "" {
		return nil
	}
	// With these set, mpirun would ask the batch system for its hosts.
	script := "unset SLURM_JOBID SLURM_JOB_ID SLURM_NODELIST PBS_JOBID\n"
	if !r.localOnly {
		// These differ by node, and mpirun may pass them on.
		script += "unset STINT_RANK STINT_ROLE STINT_TOKEN PMIX_HOSTNAME CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES\n"
	}
	if runtime.GOOS == "linux" {
		// Each replica has its own working directory, which is the one that its daemon starts in.
		script += `case " $* " in *-wdir\ * | *-wd\ * | *-version\ *) ;; *) set -- -wdir /proc/self/cwd "$@" ;; esac` + "\n"
	}
	// By default MPICH has the nodes reach each other by their aliases, and reach mpirun by a name that may not resolve.
	target, _ := filepath.EvalSymlinks(real)
	if host := r.self().Host; strings.Contains(filepath.Base(target), "hydra") {
		// It would also give every node this one's interface.
		for _, variable := range []string{"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"} {
			if !r.localOnly {
				script += `[ "$` + variable + `" != ` + shell.Quote(r.env[variable]) + ` ] || unset ` + variable + "\n"
			}
		}
		script += `set -- -disable-hostname-propagation -localhost ` + shell.Quote(host) + ` "$@"` + "\n"
	}
	_, err := writeScript(r, "mpi/"+name, strings.ReplaceAll(script, "%", "%%")+"exec %s \"$@\"\n", real)
	return err
}

// writeScript writes a shell script in TempDir, with words quoted into its format.
func writeScript(r *replica, name, format string, words ...string) (string, error) {
	quoted := make([]any, len(words))
	for i, word := range words {
		quoted[i] = shell.Quote(word)
	}
	return r.WriteTemp(name, fmt.Appendf([]byte("#!/bin/sh\n"), format, quoted...), 0o700)
}
