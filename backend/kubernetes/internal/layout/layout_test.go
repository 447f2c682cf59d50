package layout

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/stintml/stint/job"
)

func FuzzParseStorage(f *testing.F) {
	f.Add("pvc://scratch/a/../b")
	f.Fuzz(func(t *testing.T, uri string) {
		if l, err := ParseStorage(uri); err == nil && l.Claim != "" && !strings.HasPrefix(l.InPod()+"/", ClaimsDir+"/"+l.Claim+"/") {
			t.Errorf("%q leads to %s", uri, l.InPod())
		}
	})
}

func TestAReceiptNamesOnlyItsOwnJobsFolder(t *testing.T) {
	for text, want := range map[string]error{
		`{"version": 1, "id": "abc", "storage": "pvc://scratch"}`:   nil,
		`{"version": 2, "id": "abc", "storage": "pvc://scratch"}`:   job.ErrUnsupported,
		`{"version": 1, "id": "other", "storage": "pvc://scratch"}`: job.ErrInvalid,
		`{"version": 1, "id": "", "storage": "pvc://scratch"}`:      job.ErrInvalid,
		`{"version": 1, "id": "abc"}`:                               job.ErrInvalid,
		``:                                                          job.ErrInvalid,
	} {
		_, err := ReadReceipt(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "abc-xxxxx-receipt"}, Data: map[string]string{KeyReceipt: text}})
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", text, err, want)
		}
	}
}
