package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/stintml/stint/internal/present"
	"github.com/stintml/stint/internal/specfile/jobfile"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of a job file, for editors",
		Args:  noArgs,
		RunE: func(*cobra.Command, []string) error {
			schema := json.RawMessage(jobfile.Schema())
			return a.print(schema, func() error { return present.JSON(a.stdout, schema) })
		},
	}
}
