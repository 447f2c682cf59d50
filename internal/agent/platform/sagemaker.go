package platform

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/job"
)

const (
	sageMakerLeaderPort = "29377"
	// sageMakerMasterPort is the one that SageMaker's own launchers offer to scripts.
	sageMakerMasterPort = "7777"
)

var sageMaker = Platform{Identify: identifySageMakerNode}

func identifySageMakerNode(ctx context.Context, p *plan.Plan, id *Identity) error {
	err := sageMakerNode{root: "/opt/ml", devices: "/dev"}.identify(p, id)
	if err != nil || len(p.Spec.Slots()) == 1 {
		return err
	}
	// A node's name may resolve only some time after its container has started. If it never does, the rendezvous reports that.
	for deadline := time.Now().Add(p.Spec.StartDeadline()); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Second) {
		if _, err := net.DefaultResolver.LookupHost(ctx, id.Host); err == nil {
			break
		}
	}
	return ctx.Err()
}

// sageMakerNode is a training container, as the service lays it out.
type sageMakerNode struct{ root, devices string }

type sageMakerResources struct {
	CurrentHost  string   `json:"current_host"`
	InstanceType string   `json:"current_instance_type"`
	Hosts        []string `json:"hosts"`
	Interface    string   `json:"network_interface_name"`
}

func (n sageMakerNode) identify(p *plan.Plan, id *Identity) error {
	var resources sageMakerResources
	if err := n.readConfig("resourceconfig.json", &resources); err != nil {
		return err
	}
	// The service sorts them as text, with algo-10 before algo-2.
	slices.SortFunc(resources.Hosts, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	id.Rank = slices.Index(resources.Hosts, resources.CurrentHost)
	if id.Rank < 0 {
		return fmt.Errorf("SageMaker calls this node %q, which is not among its hosts %q", resources.CurrentHost, resources.Hosts)
	}
	id.Node = resources.CurrentHost
	id.Host = resources.CurrentHost
	id.Leader = net.JoinHostPort(resources.Hosts[0], sageMakerLeaderPort)
	id.OnFinal = n.reportFailure

	gpus := n.count("nvidia[0-9]*")
	if slot, _ := p.Spec.Slot(id.Rank); slot.Role.Resources != nil && slot.Role.Resources.GPUs > 0 {
		gpus = min(gpus, slot.Role.Resources.GPUs)
	} else if len(p.Spec.Roles) == 0 {
		// A user who names a GPU instance type pays for its GPUs and means to use them.
		p.Spec.Resources.GPUs = gpus
	}
	for i := range gpus {
		id.GPUs = append(id.GPUs, strconv.Itoa(i))
	}
	var err error
	id.Env, err = n.environment(resources, id.Rank, gpus)
	return err
}

// environment returns what the launchers of the SageMaker SDK set, since the service itself does not.
func (n sageMakerNode) environment(resources sageMakerResources, rank, gpus int) (map[string]string, error) {
	channels := map[string]json.RawMessage{}
	typed := map[string]string{}
	for name, into := range map[string]any{"inputdataconfig.json": &channels, "hyperparameters.json": &typed} {
		if err := n.readConfig(name, into); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	maps.DeleteFunc(channels, func(name string, _ json.RawMessage) bool { return strings.HasPrefix(name, "stint-") })
	env := map[string]string{}
	folders := map[string]string{}
	hyperparameters := map[string]any{}
	for name := range channels {
		folders[name] = filepath.Join(n.root, "input/data", name)
		env["SM_CHANNEL_"+sageMakerVariable(name)] = folders[name]
	}
	for name, text := range typed {
		hyperparameters[name] = text
		if json.Valid([]byte(text)) {
			hyperparameters[name] = json.RawMessage(text)
			_ = json.Unmarshal([]byte(text), &text) // only a quoted string changes
		}
		env["SM_HP_"+sageMakerVariable(name)] = text
	}
	training := map[string]any{
		"model_dir": filepath.Join(n.root, "model"), "output_data_dir": filepath.Join(n.root, "output/data"),
		"input_dir": filepath.Join(n.root, "input"), "input_data_dir": filepath.Join(n.root, "input/data"),
		"input_config_dir": filepath.Join(n.root, "input/config"), "input_data_config": channels,
		"current_host": resources.CurrentHost, "current_instance_type": resources.InstanceType, "hosts": resources.Hosts,
		"master_addr": resources.Hosts[0], "master_port": json.Number(sageMakerMasterPort),
		"network_interface_name": resources.Interface, "resource_config": resources, "log_level": 20,
		"num_cpus": runtime.NumCPU(), "num_gpus": gpus, "num_neurons": n.count("neuron[0-9]*"),
	}
	variables := maps.Clone(training)
	training["channel_input_dirs"] = folders
	training["hyperparameters"] = hyperparameters
	training["job_name"] = os.Getenv("TRAINING_JOB_NAME")
	maps.Copy(variables, map[string]any{
		"training_env": training, "hps": hyperparameters, "channels": append([]string{}, slices.Sorted(maps.Keys(channels))...),
		"host_count": len(resources.Hosts), "current_host_rank": rank,
		"output_dir": filepath.Join(n.root, "output"), "output_failure": filepath.Join(n.root, "output/failure"),
	})
	for name, value := range variables {
		text, isText := value.(string)
		if !isText {
			encoded, _ := json.Marshal(value) // plain data
			text = string(encoded)
		}
		env["SM_"+strings.ToUpper(name)] = text
	}
	// A node has several interfaces, and only this one reaches the others.
	if len(resources.Hosts) > 1 && resources.Interface != "" {
		env["NCCL_SOCKET_IFNAME"] = resources.Interface
		env["GLOO_SOCKET_IFNAME"] = resources.Interface
	}
	return env, nil
}

func sageMakerVariable(name string) string {
	return regexp.MustCompile("[^A-Z0-9]").ReplaceAllString(strings.ToUpper(name), "_")
}

func (n sageMakerNode) count(devices string) int {
	found, _ := filepath.Glob(filepath.Join(n.devices, devices))
	return len(found)
}

func (n sageMakerNode) readConfig(name string, into any) error {
	if err := launch.ReadJSON(filepath.Join(n.root, "input/config", name), into); err != nil {
		return fmt.Errorf("reading SageMaker's %s: %w", name, err)
	}
	return nil
}

// reportFailure gives the console and Batch's retry rules a reason, unless the job wrote its own.
func (n sageMakerNode) reportFailure(record *jobdir.Record) {
	end := job.Attempt{State: record.State, Reason: record.Reason, Message: record.Message}
	if record.Verdict != nil {
		end = record.Verdict.Attempt
	}
	path := filepath.Join(n.root, "output/failure")
	if _, err := os.Stat(path); end.State == job.Failed && errors.Is(err, fs.ErrNotExist) {
		// The image's user may not be allowed to write there. The replica record has the same text.
		_ = os.WriteFile(path, []byte(strings.TrimSuffix(string(end.Reason)+": "+end.Message, ": ")), 0o644)
	}
}
