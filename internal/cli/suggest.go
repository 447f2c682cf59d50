package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stintml/stint/internal/specfile/strictyaml"
)

// suggestCommand refuses a first word that is no command, and knows what other tools call ours.
func suggestCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, cmd := range root.Commands() {
		names = append(names, cmd.Name())
	}
	elsewhere := map[string]string{
		"submit": "run", "launch": "run", "create": "run", "status": "get", "show": "get", "ps": "ls", "jobs": "ls",
		"kill": "cancel", "stop": "cancel", "attach": "logs -f", "download": "pull", "ssh": "exec", "dashboard": "ui",
	}
	if meant := cmp.Or(elsewhere[args[0]], strictyaml.Suggest(args[0], names)); meant != "" {
		return fmt.Errorf("unknown command %q (did you mean %q?)", args[0], meant)
	}
	return fmt.Errorf("unknown command %q", args[0])
}

// suggestFlag adds the nearest flag to the error about an unknown one.
func suggestFlag(cmd *cobra.Command, err error) error {
	if !cmd.HasParent() {
		// The flag belongs to the command that was meant.
		return cmp.Or(suggestCommand(cmd, cmd.Flags().Args()), err)
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	if meant := strictyaml.Suggest(unknown.GetSpecifiedName(), names); meant != "" {
		return fmt.Errorf("%w (did you mean --%s?)", err, meant)
	}
	return err
}
