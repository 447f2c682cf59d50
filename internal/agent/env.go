package agent

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stintml/stint/internal/agent/framework"
	"github.com/stintml/stint/internal/agent/supervise"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/process/proc"
	"github.com/stintml/stint/internal/protocol/plan"
)

// jobEnv returns the job's environment, before what belongs to an attempt is added.
func (a *agent) jobEnv() map[string]string { return a.jobEnvFrom(a.inheritedEnv()) }

// inheritedEnv returns the variables of the submitter's shell, or else the agent's own.
func (a *agent) inheritedEnv() map[string]string {
	environ := a.private.Environ
	if environ == nil {
		environ = os.Environ()
	}
	env := envvars.Parse(environ)
	maps.Copy(env, a.private.Exported)
	// The submitter may have these variables, for example if it is itself a job.
	for _, name := range []string{plan.KeySecret, plan.WebhookSecret, proc.TokenVariable, "OLDPWD"} {
		delete(env, name)
	}
	if a.private.Environ != nil && env["STINT_JOB_ID"] != "" {
		framework.ForgetPeers(env)
	}
	return env
}

// jobEnvFrom adds the job's own variables to the inherited ones.
func (a *agent) jobEnvFrom(env map[string]string) map[string]string {
	if _, set := env["PYTHONUNBUFFERED"]; !set {
		env["PYTHONUNBUFFERED"] = "1"
	}
	env["PATH"] = cmp.Or(env["PATH"], supervise.DefaultPath)
	if a.slot.Role.Image == "" {
		activate(env, a.plan.Site.Activation)
	}
	maps.Copy(env, a.id.Env)
	maps.Copy(env, a.slot.Role.Env)
	a.private.AddSecrets(env)
	a.giveGPUs(env)
	if a.token != "" {
		env[proc.TokenVariable] = a.token
	}
	return env
}

// activate restores the environment that was active in the submitter's shell.
func activate(env map[string]string, active plan.Activation) {
	maps.Copy(env, active.Env)
	rest := slices.DeleteFunc(filepath.SplitList(env["PATH"]), func(dir string) bool { return slices.Contains(active.Path, dir) })
	env["PATH"] = strings.Join(slices.Concat(active.Path, rest), string(os.PathListSeparator))
}

// commandEnv returns the environment that the job's setup and command start from.
func (at *attempt) commandEnv() map[string]string {
	a := at.agent
	env := a.inheritedEnv()
	if a.platform.ShapeEnv != nil {
		a.platform.ShapeEnv(&a.plan.Spec, at.replica.WorkDir, env)
	}
	env = a.jobEnvFrom(env)
	var hosts []string
	for _, member := range at.welcome.Members {
		hosts = append(hosts, member.Host)
	}
	maps.Copy(env, map[string]string{
		"PWD":                  at.replica.WorkDir,
		"STINT_JOB_ID":         a.jobID,
		"STINT_ATTEMPT":        strconv.Itoa(at.number),
		"STINT_ROLE":           a.slot.Role.Name,
		"STINT_RANK":           strconv.Itoa(a.slot.Rank),
		"STINT_NODES":          strconv.Itoa(len(hosts)),
		"STINT_HOSTS":          strings.Join(hosts, ","),
		"STINT_CHECKPOINT_DIR": a.checkpointDir,
	})
	if a.plan.Site.Operator {
		env["STINT_NODES"] = strconv.Itoa(a.initialRanks())
		delete(env, "STINT_HOSTS")
	}
	if at.terminal != nil && env["TERM"] == "" {
		env["TERM"] = "xterm-256color"
	}
	if a.private.Environ == nil {
		provideUserDefaults(env, at.replica.TempDir)
	}
	return env
}

// provideUserDefaults sets the user name and the writable folders that libraries expect. The image may
// not know the user, and its file system may be read-only.
func provideUserDefaults(env map[string]string, tempDir func() (string, error)) {
	provide := func(variable, name string) {
		if dir, err := tempDir(); err == nil && os.Mkdir(filepath.Join(dir, name), 0o700) == nil {
			env[variable] = filepath.Join(dir, name)
		}
	}
	writable := func(dir string) bool { return unix.Access(dir, unix.W_OK|unix.X_OK) == nil }
	home := env["HOME"]
	switch {
	case writable(home):
	case home == "/" || unix.Access(home, unix.X_OK) != nil:
		provide("HOME", "home")
	case env["XDG_CACHE_HOME"] == "":
		provide("XDG_CACHE_HOME", "cache") // the image may have packages in this home
	}
	if !writable(cmp.Or(env["TMPDIR"], "/tmp")) {
		provide("TMPDIR", "tmp")
	}
	if env["USER"] == "" && env["LOGNAME"] == "" && !hasAccount(os.Getuid()) {
		env["USER"] = "stint"
	}
}

func hasAccount(uid int) bool {
	accounts, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(accounts)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[2] == strconv.Itoa(uid) {
			return true
		}
	}
	return false
}

// makeTempDir prefers the machine's temporary folders, because sockets and launchers need short, plain
// paths. It will hold scripts, so a folder mounted noexec is the last choice.
func makeTempDir(lastResort string) (dir string, err error) {
	places := []string{os.TempDir(), "/var/tmp", lastResort}
	for _, mustRun := range []bool{true, false} {
		for _, place := range places {
			if mustRun && !runsPrograms(place) {
				continue
			}
			if dir, err = os.MkdirTemp(place, "stint-"); err == nil {
				return dir, nil
			}
		}
	}
	return "", fmt.Errorf("making a temporary folder: %w", err)
}

// makeTempDir makes the attempt's temporary folder, which the guard removes if the agent is killed.
func (at *attempt) makeTempDir() (string, error) {
	var dir string
	var err error
	if at.runsScriptOnSlurm() {
		// Its tasks need the environment and Python's hooks on every node.
		dir, err = os.MkdirTemp(at.agent.local(at.dir), "tmp-")
	} else {
		dir, err = makeTempDir(at.agent.local(at.dir))
	}
	if err == nil {
		at.agent.guard.update(func(n *guardState) { n.TempDir = dir })
		at.tempDir = dir
	}
	return dir, err
}

func runsPrograms(dir string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(dir, &mount) == nil && mount.Flags&noExec == 0
}
