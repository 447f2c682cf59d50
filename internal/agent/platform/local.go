package platform

import (
	"context"
	"os"

	"github.com/stintml/stint/internal/gpu"
	"github.com/stintml/stint/internal/protocol/plan"
)

// local is the user's own machine. Its scheduler gives the rest of the identity in the agent's flags.
var local = Platform{
	Identify: func(_ context.Context, _ *plan.Plan, id *Identity) error {
		id.GPUVendor = gpu.Vendor(os.Getenv(gpu.VendorVariable))
		return nil
	},
	OneMachine:   true,
	SharedCgroup: true,
}
