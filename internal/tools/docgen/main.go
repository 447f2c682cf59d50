// Command docgen writes the parts of the manual that come from the code.
//
//	docgen docs DIR    the command reference and the capability tables
//	docgen man DIR     the man pages
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/spf13/cobra/doc"

	"github.com/stintml/stint/backend/all"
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
