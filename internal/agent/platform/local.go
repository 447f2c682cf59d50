package platform

import (
	"context"

	"github.com/stintml/stint/internal/protocol/plan"
)

// local is the user's own machine. Its scheduler gives the whole identity in the agent's flags.
var local = Platform{
	Identify:     func(context.Context, *plan.Plan, *Identity) error { return nil },
	OneMachine:   true,
	SharedCgroup: true,
}
