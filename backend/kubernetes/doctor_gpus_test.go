package kubernetes

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/stintml/stint/job"
)

// AMD's device plugin offers amd.com/gpu or, with its mixed naming, a name for each kind of partition.
func TestDoctorNamesTheGPUResourceThatTheNodesOffer(t *testing.T) {
	for _, name := range []string{"amd.com/gpu", "amd.com/cpx_nps4", "nvidia.com/mig-1g.5gb"} {
		offers := []corev1.ResourceList{{corev1.ResourceName(name): resource.MustParse("8"), "nvidia.com/gpu": resource.MustParse("0")}, {}}
		if check := checkGPUOffers(offers, "nvidia.com/gpu"); check.Level != job.CheckWarning || !strings.Contains(check.Fix, "gpuResource: "+name) {
			t.Errorf("%s: got %+v", name, check)
		}
		if check := checkGPUOffers(offers, name); check.Message != "8 GPUs on 1 of 2 nodes" {
			t.Errorf("%s, once asked for: got %+v", name, check)
		}
	}
}
