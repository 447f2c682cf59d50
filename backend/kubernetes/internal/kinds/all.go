package kinds

import (
	"strings"

	"github.com/stintml/stint/backend/kubernetes/internal/kube"
	"github.com/stintml/stint/backend/kubernetes/internal/render"
	"github.com/stintml/stint/job"
)

// Default is the batch/v1 Job, which needs no operator.
var Default Kind = batchJob{}

// all lists every kind, the default one first.
var all = []Kind{
	Default,
	pytorchJob{},
	tfJob{},
	mpiJob{},
	trainJob{},
	volcanoJob{},
	etJob{},
	sparkApplication{},
	hyperPodJob{},
}

// Of returns the kind that a resource serves, or nil.
func Of(r kube.Resource) Kind {
	for _, k := range all {
		if info := k.Info(); info.group == r.Group && info.plural == r.Plural {
			return k
		}
	}
	return nil
}

func Named(name string) (Kind, error) {
	var names []string
	for _, k := range all {
		if name == "" || strings.EqualFold(k.Info().Name, name) {
			return k, nil
		}
		names = append(names, k.Info().Name)
	}
	return nil, job.Errorf(job.ErrInvalid, "unknown kind %q: use one of %s", name, strings.Join(names, ", "))
}

// Check refuses what is meant for another kind.
func Check(r *render.Job) error {
	name := r.KindName
	for _, section := range []struct {
		field, kind string
		given       bool
	}{
		{"trainJob", "trainjob", r.Options.TrainJob != nil},
		{"volcano", "volcano", r.Options.Volcano != nil},
		{"spark", "spark", r.Options.Spark != nil},
		{"hyperPod", "hyperpod", r.Options.HyperPod != nil},
	} {
		if section.given && section.kind != name {
			return r.Refuse("does not read kubernetes.%s: remove that, or use --kind %s", section.field, section.kind)
		}
	}
	if r.Spec.Sweep != nil && name != Default.Info().Name {
		return r.Refuse("cannot run a sweep: use --kind job")
	}
	return nil
}
