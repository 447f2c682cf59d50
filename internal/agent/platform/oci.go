package platform

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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

var oci = Platform{Identify: identifyOCINode, MountsBucket: true, LogFromMirror: true}

func identifyOCINode(ctx context.Context, p *plan.Plan, id *Identity) error {
	// The driver has turned the output's URI into the path at which it is mounted.
	if o := p.Spec.OCI; o != nil && o.OutputURI != "" {
		id.OnResults = func(record *jobdir.Record, workDir string, results []string) error {
			wanted := record.State == job.Succeeded || p.Spec.Notebook != nil
			if record.Rank != 0 || !wanted {
				return nil
			}
			output := *o
			if p.Spec.Sweep != nil {
				output.OutputURI = filepath.Join(o.OutputURI, record.Job)
			}
			return copyOutput(context.WithoutCancel(ctx), workDir, results, output)
		}
	}
	slots := p.Spec.Slots()
	if len(slots) == 1 {
		return nil
	}
	rank, err := strconv.Atoi(os.Getenv("NODE_RANK"))
	if err != nil || rank < 0 || rank >= len(slots) {
		return fmt.Errorf("OCI gave this node NODE_RANK=%q, and the job has %d nodes", os.Getenv("NODE_RANK"), len(slots))
	}
	if role := os.Getenv("STINT_OCI_ROLE"); role != "" && role != slots[rank].Role.Name {
		return fmt.Errorf("OCI gave a node of role %s the rank of %s: give every role the same shape and image", role, slots[rank].Name())
	}
	ctx, cancel := context.WithTimeout(ctx, p.Spec.StartDeadline())
	defer cancel()
	addresses, err := awaitOCINodes(ctx, os.Getenv("CLUSTER_NODES_METADATA_FILE"), rank)
	if err != nil {
		return err
	}
	id.Rank = rank
	id.Host = addresses[rank]
	id.Leader = net.JoinHostPort(addresses[0], ociLeaderPort)
	return nil
}

// awaitOCINodes returns addresses by rank, once the service has written this node's and the leader's.
func awaitOCINodes(ctx context.Context, file string, rank int) (map[int]string, error) {
	if file == "" {
		return nil, errors.New("OCI did not set CLUSTER_NODES_METADATA_FILE, so the nodes cannot find each other")
	}
	for {
		var nodes []struct {
			Rank      json.Number
			IPAddress string
		}
		err := launch.ReadJSON(file, &nodes)
		addresses := map[int]string{}
		for _, node := range nodes {
			if n, err := node.Rank.Int64(); err == nil {
				addresses[int(n)] = node.IPAddress
			}
		}
		if addresses[0] != "" && addresses[rank] != "" {
			return addresses, nil
		}
		if backoff.Sleep(ctx, 200*time.Millisecond) != nil {
			return nil, errors.Join(fmt.Errorf("OCI has not listed the job's nodes in %s: a longer startTimeout waits for them", file), err)
		}
	}
}

func copyOutput(ctx context.Context, workDir string, results []string, o job.OCI) error {
	from := storage.NewDir(filepath.Join(workDir, o.OutputDir))
	to := storage.NewDir(o.OutputURI)
	if filepath.IsAbs(o.OutputDir) {
		from = storage.NewDir(o.OutputDir)
	}
	entries, err := from.List(ctx, ".")
	if !filepath.IsAbs(o.OutputDir) {
		slices.Sort(results)
		entries = slices.DeleteFunc(entries, func(e storage.Entry) bool {
			_, isResult := slices.BinarySearch(results, filepath.Join(o.OutputDir, e.Name))
			return !isResult
		})
	}
	if err == nil && len(entries) == 0 {
		err = fmt.Errorf("oci.outputDir %q holds no results, so nothing went to oci.outputUri", o.OutputDir)
	}
	for _, entry := range entries {
		if entry.Mode&fs.ModeSymlink != 0 {
			continue
		}
		content, err := from.Open(ctx, entry.Name, 0)
		if err == nil {
			err = errors.Join(to.Put(ctx, entry.Name, content), content.Close())
		}
		if err != nil {
			return fmt.Errorf("copying to oci.outputUri: %w", err)
		}
	}
	return err
}
