package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/internal/remote"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	// helperStartTimeout allows for pulling a large image.
	helperStartTimeout = 10 * time.Minute
	// helperPatience is how long a helper may stay unschedulable or unmounted.
	helperPatience = time.Minute
	helperLifetime = 24 * time.Hour
	sessionPipe    = workDir + "/session"
)

// The helper's main process reads a named pipe that its one session holds open,
// so the pod ends when its client does, however that ends, or if none comes.
const (
	helperScript = `trap 'exit 0' TERM
` + unpackScript + `mkfifo ` + sessionPipe + `
(sleep 120; : >` + sessionPipe + `) &
cat ` + sessionPipe + ` & wait $!`
	helperSessionScript = `until [ -p ` + sessionPipe + ` ]; do sleep 0.05 2>/dev/null || sleep 1; done
exec ` + agentPath + ` serve "$1" 3>` + sessionPipe
)

// startHelper reaches a claim through a small pod that runs as the job's pods do.
func (c *cluster) startHelper(ctx context.Context, namespace string, l location, like *job.Spec) (storage.Store, func(), error) {
	if err := c.api.get(ctx, claimResource.path(namespace, l.claim), nil); err != nil && !errors.Is(err, job.ErrForbidden) {
		return nil, nil, err
	}
	options := *cmp.Or(like.Kubernetes, &job.Kubernetes{})
	agents, err := c.findAgents(options.NodeSelector[corev1.LabelArchStable])
	if err == nil {
		err = c.deliverAgents(ctx, namespace, agents)
	}
	if err != nil {
		return nil, nil, err
	}
	name := "stint-helper-" + naming.NewID()
	remove := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		_ = c.api.remove(ctx, podResource.path(namespace, name)) // it ends by itself, and Collect removes it
	}
	_, err = admitPod(func(restricted bool) error {
		pod, err := c.helperPod(l, cmp.Or(c.settings.HelperImage, like.ResolvedRoles()[0].Image), options, agents, restricted)
		if err != nil {
			return err
		}
		pod.Name = name
		return c.api.create(ctx, podResource.path(namespace), pod, nil)
	})
	var m *member
	if err == nil || errors.Is(err, job.ErrExists) {
		m, err = c.awaitHelper(ctx, namespace, name)
	}
	if err != nil {
		remove()
		return nil, nil, err
	}
	client := remote.NewClient(c.api.pipe(m, "sh", "-c", helperSessionScript, "stint", l.inPod()))
	return client, func() { client.Close(); remove() }, nil
}

func (c *cluster) helperPod(l location, image string, options job.Kubernetes, agents []*agentParts, restricted bool) (*corev1.Pod, error) {
	size := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: quantity.MustParse(cpu), corev1.ResourceMemory: quantity.MustParse(memory)}
	}
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(1)),
		ActiveDeadlineSeconds:         new(int64(helperLifetime.Seconds())),
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		ServiceAccountName:            options.ServiceAccount,
		Tolerations:                   tolerations(options.Tolerations),
		Containers: []corev1.Container{{
			Name: mainContainer, Image: image, ImagePullPolicy: corev1.PullPolicy(options.ImagePullPolicy),
			Command:                  []string{"sh", "-c", helperScript},
			Env:                      []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}},
			Resources:                corev1.ResourceRequirements{Requests: size("20m", "64Mi"), Limits: size("1", "512Mi")},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}}
	spec := &template.Spec
	for _, name := range options.ImagePullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	if arch := options.NodeSelector[corev1.LabelArchStable]; arch != "" {
		spec.NodeSelector = map[string]string{corev1.LabelArchStable: arch}
	}
	mountAgent(spec, agents)
	mountClaim(spec, l)
	if restricted || options.RunAsUser != nil {
		runAs(spec, *cmp.Or(options.RunAsUser, new(cmp.Or(c.settings.RunAsUser, defaultUser))))
	}
	var err error
	if patch, ok := options.PodPatch["spec"].(fields); ok && patch["securityContext"] != nil {
		template, err = patchPod(template, fields{"spec": fields{"securityContext": patch["securityContext"]}})
	}
	labels := map[string]string{labelManagedBy: managedBy, labelPart: partHelper}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: template.Spec}, err
}

func (c *cluster) awaitHelper(ctx context.Context, namespace, name string) (*member, error) {
	const fix = " (the target's helperImage names another image for it)"
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	giveUp := func(after time.Duration, why string) *time.Timer {
		return time.AfterFunc(after, func() { stop(job.Errorf(job.ErrState, "pod %s has not started: %s", name, why)) })
	}
	defer giveUp(helperStartTimeout, "see `kubectl get events -n "+namespace+"`").Stop()
	var ready *member
	var stuck *time.Timer
	err := c.api.track(ctx, podResource.path(namespace), url.Values{"fieldSelector": {"metadata.name=" + name}}, func(changes []change) {
		for _, change := range changes {
			m := &member{Pod: new(corev1.Pod), container: mainContainer, gone: change.deleted}
			if json.Unmarshal(change.raw, m.Pod) != nil && !m.gone {
				continue
			}
			if stuck != nil {
				stuck.Stop()
			}
			switch cause := podCause(m); {
			case m.running():
				ready = m
				stop(nil)
			case m.ended():
				stop(job.Errorf(job.ErrState, "pod %s ended: %s%s", name, cmp.Or(m.state().Terminated, &corev1.ContainerStateTerminated{Message: "it was deleted"}).Message, fix))
			case cause != nil && cause.Reason == reasonImagePull:
				stop(job.Errorf(job.ErrState, "%s%s", cause.Message, fix))
			case cause != nil:
				stuck = giveUp(helperPatience, cause.Message)
			}
		}
	})
	if ready != nil {
		return ready, nil
	}
	return nil, cmp.Or(context.Cause(ctx), err)
}
