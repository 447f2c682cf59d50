package platform

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/protocol/plan"
)

var kubernetes = Platform{Identify: identifyPod, ScratchVolume: true, ContainerLog: true, RestartsAfterSignal: true}

// identifyPod reads what the pod's template takes from the downward API.
func identifyPod(_ context.Context, p *plan.Plan, id *Identity) error {
	var first, index, trialSize int
	for name, into := range map[string]*int{plan.EnvPodFirstRank: &first, plan.EnvPodIndex: &index, plan.EnvPodTrialSize: &trialSize} {
		text, set := os.LookupEnv(name)
		if !set {
			continue
		}
		var err error
		*into, err = strconv.Atoi(text)
		if err != nil || *into < 0 {
			return fmt.Errorf("%s is %q and not a number: the pod lacks the index that its controller should give it", name, text)
		}
	}
	firstIndex := 0
	if trialSize > 0 {
		id.Trial = index / trialSize
		firstIndex = id.Trial * trialSize
	}
	id.Rank += first + index - firstIndex
	id.Leader = strings.ReplaceAll(p.Site.Leader, plan.FirstIndex, strconv.Itoa(firstIndex))
	id.Node = cmp.Or(os.Getenv(plan.EnvPodNode), id.Node)
	id.Host = cmp.Or(os.Getenv(plan.EnvPodIP), id.Host)
	return nil
}
