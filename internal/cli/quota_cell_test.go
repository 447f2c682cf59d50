package cli

import (
	"strings"
	"testing"

	"github.com/stintml/stint/job"
)

func TestAQuotaOfBytesIsShownAsASize(t *testing.T) {
	for _, resource := range []string{"memory", "ephemeral-storage", "hugepages-2Mi"} {
		if cell := quotaCell([]job.Quota{{Resource: resource, Used: 10 << 30}}); !strings.HasSuffix(cell, "GiB") {
			t.Errorf("got %q", cell)
		}
	}
}
