// Command stint-agent is the parent process of every stint job.
package main

import (
	"os"

	"github.com/stintml/stint/internal/agent/agentcli"
)

func main() { os.Exit(agentcli.Main(os.Args[1:])) }
