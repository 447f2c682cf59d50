package standin

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	home = "/home/datascience"
	// cancelGrace is the stand-in's choice: the service does not document its own.
	cancelGrace = 2 * time.Minute
	// enter gives a node the service's folders. It takes pairs of a source and a mount point, then --, then the command.
	enter = `mount -t proc proc /proc; mount -t tmpfs none /mnt; mount -t tmpfs none /home
while [ "$1" != -- ]; do mkdir -p "$2"; mount --bind "$1" "$2"; shift 2; done; shift
mount -o remount,bind,noexec /mnt/stint 2>/dev/null || true
cd ` + home + `; exec "$@"`
)

// started counts the runs of all Servers, which share the loopback network.
var started atomic.Int32

// nodes returns what each of a run's machines does, by rank.
func (r *run) nodes() (nodes []node) {
	groups := cmp.Or(r.Nodes, r.job.Nodes)
	if groups == nil {
		n := r.job.node
		if over := r.Configuration; over != nil {
			merged := configuration{Env: map[string]string{}, Arguments: cmp.Or(over.Arguments, n.Configuration.Arguments)}
			maps.Copy(merged.Env, n.Configuration.Env)
			maps.Copy(merged.Env, over.Env)
			n.Configuration = &merged
		}
		return []node{n}
	}
	for _, group := range groups.Groups {
		for range group.Replicas {
			nodes = append(nodes, group.node)
		}
	}
	return nodes
}

// start is called with the Server locked.
func (s *Server) start(r *run) {
	killed, kill := context.WithCancel(context.Background())
	stopped, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.kill = kill
	number := int(started.Add(1))
	s.running.Go(func() {
		defer kill()
		defer stop()
		s.mu.Lock()
		if r.State == "ACCEPTED" {
			r.enter("IN_PROGRESS", "")
		}
		s.mu.Unlock()
		err := s.execute(stopped, killed, r, number)
		s.mu.Lock()
		defer s.mu.Unlock()
		exit, exited := errors.AsType[*exec.ExitError](err)
		switch {
		case r.State == "CANCELING":
			r.enter("CANCELED", "")
		case exited && exit.Exited():
			r.enter("FAILED", fmt.Sprintf("Job run artifact execution failed with exit code %d.", exit.ExitCode()))
		case err != nil:
			r.enter("FAILED", err.Error())
		default:
			r.enter("SUCCEEDED", "")
		}
	})
}

// execute gives each node an address of its own on the loopback network.
func (s *Server) execute(stopped, killed context.Context, r *run, number int) error {
	nodes := r.nodes()
	dir := filepath.Join(s.dir, "runs", r.ID)
	errs := make([]error, len(nodes))
	var metadata []map[string]string
	var running sync.WaitGroup
	for rank, n := range nodes {
		env := map[string]string{"JOB_OCID": r.JobID, "JOB_RUN_OCID": r.ID, "HOME": home, "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin"}
		if !s.options.NoPrincipal {
			maps.Copy(env, s.ResourcePrincipal())
		}
		if r.job.Nodes != nil {
			env["NODE_RANK"] = strconv.Itoa(s.nodeRank(r, rank))
			env["CLUSTER_NODES_METADATA_FILE"] = filepath.Join(dir, "nodes.json")
			env["FQDN"] = fmt.Sprintf("node-%d.invalid", rank)
			metadata = append(metadata, map[string]string{"Rank": env["NODE_RANK"], "FQDN": env["FQDN"], "IPAddress": fmt.Sprintf("127.%d.%d.%d", 1+number/250, number%250, rank+1)})
		}
		running.Go(func() {
			var unmounts []func()
			defer func() {
				for _, unmount := range unmounts {
					unmount()
				}
			}()
			argv, err := s.prepare(r.job, n, filepath.Join(dir, strconv.Itoa(rank)), env, &unmounts)
			errs[rank] = err
			if err == nil {
				errs[rank] = s.runNode(stopped, killed, r.ID, argv, env)
			}
		})
	}
	// The service writes the list while the nodes start.
	data, _ := json.Marshal(metadata)
	err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "nodes.json"), data, 0o644))
	running.Wait()
	return cmp.Or(append(errs, err)...)
}

// nodeRank returns the NODE_RANK of the node at a place among [run.nodes].
func (s *Server) nodeRank(r *run, place int) int {
	before := 0
	for _, group := range cmp.Or(r.Nodes, r.job.Nodes).Groups {
		if index := place - before; index < group.Replicas {
			after := len(r.nodes()) - before - group.Replicas
			return map[Ranks]int{InOrder: place, LastGroupFirst: after + index, EachGroupFromZero: index}[s.options.Ranks]
		}
		before += group.Replicas
	}
	return place
}

// prepare fills a node's home folder and environment, and returns its command.
func (s *Server) prepare(j *job, n node, dir string, env map[string]string, unmounts *[]func()) ([]string, error) {
	maps.Copy(env, n.Configuration.Env)
	argv := []string{"sh", "-ec", enter, "node", dir, home}
	folders := []error{os.MkdirAll(dir, 0o755)}
	for _, m := range j.Mounts {
		if m.Namespace != Namespace || m.Bucket != Bucket && m.Bucket != DataBucket {
			return nil, fmt.Errorf("failed to mount %s", m.Name)
		}
		view, unmount, err := s.mount(filepath.Join(s.BucketDir(m.Bucket), m.Prefix), dir+"-"+m.Name)
		*unmounts = append(*unmounts, unmount)
		argv = append(argv, view, path.Join(cmp.Or(m.Path, "/mnt"), m.Name))
		folders = append(folders, err)
	}
	if j.artifactName != "" {
		env["JOB_ARTIFACT_FILE_NAME"] = j.artifactName
		folders = append(folders, os.WriteFile(filepath.Join(dir, j.artifactName), j.artifact, 0o644))
	}
	environment := cmp.Or(env["CONDA_ENV_SLUG"], env["CONDA_ENV_OBJECT_NAME"])
	if n.Container != nil {
		environment = n.Container.Image
	}
	if bin, exists := s.options.Environments[environment]; exists {
		env["PATH"] = bin + ":" + env["PATH"]
	} else if environment != "" {
		return nil, fmt.Errorf("failed to fetch %s", environment)
	}
	argv = append(argv, "--")
	if n.Container != nil {
		entrypoint := n.Container.Entrypoint
		if len(entrypoint) == 0 {
			entrypoint = s.options.Entrypoint
		}
		return append(append(argv, entrypoint...), n.Container.Cmd...), errors.Join(folders...)
	}
	script := j.artifactName
	unpack := ""
	if strings.HasSuffix(script, ".zip") {
		unpack = `python3 -m zipfile -e "$JOB_ARTIFACT_FILE_NAME" decompressed_artifact; cd decompressed_artifact; `
		script = env["JOB_RUN_ENTRYPOINT"]
	}
	interpreter, known := map[string]string{".sh": "bash", ".py": "python3"}[path.Ext(script)]
	if !known {
		return nil, fmt.Errorf("cannot run %q", script)
	}
	return append(argv, "sh", "-ec", unpack+"exec "+interpreter+` "$0" `+n.Configuration.Arguments, script), errors.Join(folders...)
}

func (s *Server) runNode(stopped, killed context.Context, runID string, argv []string, env map[string]string) error {
	cmd := exec.CommandContext(stopped, argv[0], argv[1:]...)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.SysProcAttr = isolated()
	cmd.WaitDelay = cancelGrace
	if !s.options.CancelKills {
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(killed, func() { _ = cmd.Process.Kill() })()
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		line = strings.TrimSpace(line)
		if line != "" {
			s.AddLog(runID, time.Now(), line)
		}
		if err != nil {
			return cmd.Wait()
		}
	}
}

// LoseNodes kills a run's processes with no warning.
func (s *Server) LoseNodes(runID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.findRun(runID).kill()
}
