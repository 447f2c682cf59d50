package agent

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/stintml/stint/internal/agent/modelcache"
	"github.com/stintml/stint/internal/agent/runtimes"
	"github.com/stintml/stint/internal/protocol/jobdir"
)

// keepModelCaches makes downloads last on a target whose disk does. In a container, the agent inside does that.
func (at *attempt) keepModelCaches(env map[string]string) {
	a := at.agent
	diskLasts := !a.plan.Site.Ephemeral && !a.usesBucket()
	if !diskLasts || a.platform.OneMachine || runtimes.InContainer(at.replica) {
		return
	}
	temporary := []string{at.tempDir}
	if a.platform.ScratchVolume {
		temporary = append(temporary, filepath.Dir(a.root.Root()))
	}
	modelcache.Keep(at.replica, env, temporary, a.slot.Role.Image != "")
}

// leaveOutModelCaches keeps the caches that env points into the workspace from counting as results.
func (at *attempt) leaveOutModelCaches(ctx context.Context, env map[string]string) {
	work := at.copies.work.Load()
	if work == nil || len(env) == 0 {
		return
	}
	work.selecting.Lock()
	defer work.selecting.Unlock()
	workspace := work.workspace
	known := len(workspace.ModelCaches)
	for _, cache := range modelcache.InWorkspace(at.replica, env) {
		isSame := func(other jobdir.ModelCache) bool {
			return other.Dir == cache.Dir && slices.Equal(other.Parts, cache.Parts)
		}
		if !slices.ContainsFunc(workspace.ModelCaches, isSame) {
			workspace.ModelCaches = append(workspace.ModelCaches, cache)
		}
	}
	if len(workspace.ModelCaches) > known {
		_ = workspace.Write(ctx, at.agent.disk()) // only a listing of the running job needs it
	}
}
