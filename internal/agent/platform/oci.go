package platform

import (
	"context"

	"github.com/stintml/stint/internal/plan"
)

func oci(_ context.Context, p *plan.Plan, _ *Identity) error { return unsupported(p) }
