package platform

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/agent/launch"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// ociLeaderPort is free because a run has its nodes to itself.
const ociLeaderPort = "29399"

// ociNode is an entry of the service's list of a run's nodes.
type ociNode struct {
	Rank            json.Number
	IPAddress, FQDN string
}

// placeOCINode finds this node's rank and address, and those of the leader.
func placeOCINode(ctx context.Context, p *plan.Plan, id *Identity) error {
	slots := p.Spec.Slots()
	if len(slots) == 1 {
		return nil
	}
	rank, err := strconv.Atoi(os.Getenv("NODE_RANK"))
	if err != nil || rank < 0 || rank >= len(slots) {
		return fmt.Errorf("OCI gave this node NODE_RANK=%q, and the job has %d nodes", os.Getenv("NODE_RANK"), len(slots))
	}
	ctx, cancel := context.WithTimeout(ctx, p.Spec.StartDeadline())
	defer cancel()
	role := os.Getenv("STINT_OCI_ROLE")
	if role != "" && id.Buckets.Unreachable == nil {
		return meetInBucket(ctx, p, id, role, rank)
	} else if role != "" && role != slots[rank].Role.Name {
		return fmt.Errorf("OCI gave a node of role %s the rank of %s: give every role the same shape and image", role, slots[rank].Name())
	}
	nodes, err := awaitOCINodes(ctx, func(nodes []ociNode) bool { return addressOf(nodes, 0) != "" && addressOf(nodes, rank) != "" })
	id.Rank = rank
	id.Host = addressOf(nodes, rank)
	id.Leader = net.JoinHostPort(addressOf(nodes, 0), ociLeaderPort)
	return err
}

// meetInBucket is for a run with a node group for each role. OCI does not say in which order NODE_RANK counts
// through the groups, or that it does. So each node leaves its address under its role, and all work out the same ranks from those.
func meetInBucket(ctx context.Context, p *plan.Plan, id *Identity, role string, nodeRank int) error {
	slots := p.Spec.Slots()
	nodes, err := awaitOCINodes(ctx, func(nodes []ociNode) bool { return len(nodes) >= len(slots) })
	if err != nil {
		return err
	}
	id.Host = addressOf(nodes, nodeRank)
	if id.Host == "" {
		return fmt.Errorf("cannot tell which of OCI's nodes of rank %d is this one: give every role the same shape and image", nodeRank)
	}
	jobID := p.Spec.ID
	if p.Spec.Sweep != nil {
		jobID = job.TrialID(jobID, id.Trial)
	}
	board := id.Buckets.Open(path.Join(p.Site.Mirror, jobdir.Job(jobID), "nodes"))
	own := fmt.Sprintf("%s/%06d_%s", role, nodeRank, id.Host)
	if err := board.Put(ctx, own, strings.NewReader("")); err != nil {
		return err
	}
	var arrived []storage.Entry
	err = backoff.Poll(ctx, 100*time.Millisecond, 5*time.Second, func() (done bool, err error) {
		arrived, err = board.List(ctx, ".")
		return len(arrived) >= len(slots), err
	})
	if err != nil {
		return fmt.Errorf("waiting for the job's other nodes, as long as startTimeout allows: %w", err)
	}
	byRole := map[string][]string{}
	for _, entry := range arrived {
		byRole[path.Dir(entry.Name)] = append(byRole[path.Dir(entry.Name)], entry.Name)
	}
	for _, slot := range slots {
		names := byRole[slot.Role.Name]
		if len(names) != slot.Role.Count {
			return fmt.Errorf("OCI started %d nodes of role %s, and the job has %d", len(names), slot.Role.Name, slot.Role.Count)
		}
		if names[slot.Index] == own {
			id.Rank = slot.Rank
		}
		if _, address, _ := strings.Cut(path.Base(names[slot.Index]), "_"); slot.Rank == 0 {
			id.Leader = net.JoinHostPort(address, ociLeaderPort)
		}
	}
	return nil
}

// addressOf returns the address of the node of a rank, or "". Of several with that rank it knows only this machine's.
func addressOf(nodes []ociNode, rank int) string {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n ociNode) bool { return n.Rank.String() != strconv.Itoa(rank) })
	if len(nodes) > 1 {
		nodes = slices.DeleteFunc(nodes, func(n ociNode) bool { return !n.isThis() })
	}
	return cmp.Or(nodes...).IPAddress
}

func (n ociNode) isThis() bool {
	own, _ := net.InterfaceAddrs()
	hasAddress := slices.ContainsFunc(own, func(address net.Addr) bool { return strings.HasPrefix(address.String(), n.IPAddress+"/") })
	return hasAddress || n.FQDN != "" && n.FQDN == os.Getenv("FQDN")
}

// awaitOCINodes returns the nodes that have an address, once the service has listed enough of them.
func awaitOCINodes(ctx context.Context, enough func([]ociNode) bool) ([]ociNode, error) {
	file := os.Getenv("CLUSTER_NODES_METADATA_FILE")
	if file == "" {
		return nil, errors.New("OCI did not set CLUSTER_NODES_METADATA_FILE, so the nodes cannot find each other")
	}
	for {
		var nodes []ociNode
		err := launch.ReadJSON(file, &nodes)
		nodes = slices.DeleteFunc(nodes, func(n ociNode) bool { return n.IPAddress == "" })
		if enough(nodes) {
			return nodes, nil
		}
		if backoff.Sleep(ctx, 200*time.Millisecond) != nil {
			return nil, errors.Join(fmt.Errorf("OCI has not listed the job's nodes in %s: a longer startTimeout waits for them", file), err)
		}
	}
}
