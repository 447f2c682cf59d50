package framework

import (
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/shell"
)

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
		script += "unset STINT_RANK STINT_ROLE STINT_TOKEN PMIX_HOSTNAME CUDA_VISIBLE_DEVICES\n"
	}
	if runtime.GOOS == "linux" {
		// Each replica has its own working directory, which is the one that its daemon starts in.
		script += `case " $* " in *-wdir\ * | *-wd\ * | *-version\ *) ;; *) set -- -wdir /proc/self/cwd "$@" ;; esac` + "\n"
	}
	// By default MPICH has the nodes reach each other by their aliases, and reach mpirun by a name that may not resolve.
	target, _ := filepath.EvalSymlinks(real)
	if host := r.self().Host; strings.Contains(filepath.Base(target), "hydra") {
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
