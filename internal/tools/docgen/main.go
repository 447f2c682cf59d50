// Command docgen writes the parts of the manual that come from the code.
//
//	docgen docs DIR    the command reference and the capability tables
//	docgen man DIR     the man pages
package main

import (
	"cmp"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/stintml/stint/backend/all"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/version"
	"github.com/stintml/stint/internal/cli"
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == "man":
		root := cli.Root(all.Backends())
		root.DisableAutoGenTag = true
		return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "stint " + version.String(), Manual: "stint"}, args[1])
	case len(args) == 2 && args[0] == "docs":
		pages, err := generate(args[1])
		for name, text := range pages {
			if err == nil {
				err = os.WriteFile(name, []byte(text), 0o644)
			}
		}
		return err
	}
	return fmt.Errorf("usage: docgen docs|man DIR")
}

// generate returns the new text of each page that has a generated part.
func generate(dir string) (map[string]string, error) {
	parts := map[string]string{"cli.md": commandReference(cli.Root(all.Backends()))}
	table := emptyCapabilityTable()
	for _, backend := range all.Backends() {
		have, err := capabilitiesOf(backend)
		if err != nil {
			return nil, err
		}
		addColumn(table, backend.Name, have)
		parts["backends/"+strings.TrimSuffix(backend.Name, "-batch")+".md"] = capabilityLists(have)
	}
	parts["backends.md"] = strings.Join(table, "\n") + "\n"
	pages := map[string]string{}
	for name, part := range parts {
		const begin = "<!-- begin: written by make generate -->\n"
		const end = "<!-- end -->"
		name = filepath.Join(dir, name)
		old, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		before, rest, _ := strings.Cut(string(old), begin)
		_, after, ok := strings.Cut(rest, end)
		if !ok {
			return nil, fmt.Errorf("%s lacks the lines %q and %q", name, strings.TrimSpace(begin), end)
		}
		pages[name] = before + begin + part + end + after
	}
	return pages, nil
}

func commandReference(root *cobra.Command) string {
	var b strings.Builder
	b.WriteString("## Global flags\n")
	writeFlags(&b, root.PersistentFlags())
	var write func(*cobra.Command)
	write = func(cmd *cobra.Command) {
		text := cmp.Or(cmd.Long, cmd.Short+".")
		fmt.Fprintf(&b, "\n## %s\n\n`%s`\n\n%s\n", strings.TrimPrefix(cmd.CommandPath(), "stint "), cmd.UseLine(), text)
		if cmd.Example != "" {
			fmt.Fprintf(&b, "\n```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
		}
		writeFlags(&b, cmd.LocalFlags())
		for _, child := range cmd.Commands() {
			write(child)
		}
	}
	for _, cmd := range root.Commands() {
		write(cmd)
	}
	return b.String()
}

func writeFlags(b *strings.Builder, flags *pflag.FlagSet) {
	if !flags.HasAvailableFlags() {
		return
	}
	b.WriteString("\n| Flag | Meaning |\n|---|---|\n")
	flags.VisitAll(func(f *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(f)
		name := "--" + f.Name
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if f.NoOptDefVal == "" {
			name += " " + strings.ToUpper(value)
		}
		switch f.DefValue {
		case "", "0", "-1", "false", "[]":
		default:
			usage += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(b, "| `%s` | %s |\n", name, usage)
	})
}

var features = []struct {
	driver.Feature
	words string
}{
	{driver.Image, "`--image`"}, {driver.InPlace, "`--in-place`"}, {driver.CPUs, "`--cpus`"}, {driver.Memory, "`--memory`"},
	{driver.Disk, "`--disk`"}, {driver.GPUs, "`--gpus`"}, {driver.GPUType, "`--gpu-type`"}, {driver.InstanceType, "`--instance-type`"},
	{driver.MultiNode, "`--nodes N`"}, {driver.Elastic, "`--nodes MIN:MAX`"}, {driver.Queue, "`--queue`"}, {driver.Priority, "`--priority`"},
	{driver.Share, "`--share`"}, {driver.Hold, "`--hold`"}, {driver.After, "`--after`"}, {driver.Retries, "`--retries`"},
	{driver.UntilDone, "`--until-done`"},
	{driver.Sweep, "`--sweep`"}, {driver.MaxParallel, "`--max-parallel`"}, {driver.Resume, "`--resume`"}, {driver.Interactive, "`-i`"},
	{driver.TensorBoard, "`--tensorboard`"}, {driver.Exec, "`stint exec`"}, {driver.Namespaces, "`-n`"},
	{driver.NativeKubernetes, "Kubernetes manifests"}, {driver.NativeSageMaker, "SageMaker requests"},
}

func capabilitiesOf(backend driver.Backend) (driver.Capabilities, error) {
	d, err := backend.Open(driver.Target{
		Name: backend.Name, Settings: backend.Settings(), StateDir: filepath.Join(os.TempDir(), "unused"),
		Notify: func(string) {}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return driver.Capabilities{}, err
	}
	return d.Capabilities(), d.Close()
}

// emptyCapabilityTable returns the table's rows with only their first column.
func emptyCapabilityTable() []string {
	rows := []string{"| |", "|---|"}
	for _, f := range features {
		rows = append(rows, "| "+f.words+" |")
	}
	return append(rows, "| Remote `--input` |", "| `--output-uri` |")
}

func addColumn(rows []string, backend string, have driver.Capabilities) {
	rows[0] += " " + backend + " |"
	rows[1] += "---|"
	for i, f := range features {
		rows[2+i] += map[bool]string{true: " yes |", false: " no |"}[have.Has(f.Feature)]
	}
	rows[len(rows)-2] += " " + strings.Join(have.InputSchemes, ", ") + " |"
	rows[len(rows)-1] += " " + strings.Join(have.OutputSchemes, ", ") + " |"
}

func capabilityLists(have driver.Capabilities) string {
	words := map[bool][]string{}
	for _, f := range features {
		words[have.Has(f.Feature)] = append(words[have.Has(f.Feature)], f.words)
	}
	return fmt.Sprintf("| Capability | |\n|---|---|\n| Supported | %s |\n| Refused | %s |\n| Remote `--input` | %s |\n| `--output-uri` | %s |\n",
		strings.Join(words[true], ", "), strings.Join(words[false], ", "), strings.Join(have.InputSchemes, ", "), strings.Join(have.OutputSchemes, ", "))
}
