package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/stintml/stint/internal/base/version"
	"github.com/stintml/stint/internal/protocol/plan"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print stint's version",
		Args:  noArgs,
		RunE: func(*cobra.Command, []string) error {
			info := struct {
				Version  string `json:"version"`
				Protocol int    `json:"protocol"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version.String(), plan.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return a.printLine(info, fmt.Sprintf("stint %s (%s, %s)", info.Version, info.Platform, info.Go))
		},
	}
}
