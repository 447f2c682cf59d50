package job

import (
	"encoding/json"
	"errors"
)

// Command is what a job runs: either Args or Script.
// In JSON and YAML it is a list or a string.
type Command struct {
	// Args reach the program exactly as they are, with no shell between.
	Args []string
	// Script is run by `sh -e`.
	Script string
}

// Args returns the Command that runs argv.
func Args(argv ...string) Command { return Command{Args: argv} }

// Script returns the Command that runs text with `sh -e`.
func Script(text string) Command { return Command{Script: text} }

// IsZero reports whether there is nothing to run.
func (c Command) IsZero() bool { return len(c.Args) == 0 && c.Script == "" }

// Argv returns the command as the arguments of a process.
func (c Command) Argv() []string {
	if c.Script != "" {
		return []string{"sh", "-e", "-c", c.Script}
	}
	return c.Args
}

// MarshalJSON implements [json.Marshaler].
func (c Command) MarshalJSON() ([]byte, error) {
	if c.Script != "" {
		return json.Marshal(c.Script)
	}
	return json.Marshal(c.Args)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (c *Command) UnmarshalJSON(data []byte) error {
	*c = Command{}
	if json.Unmarshal(data, &c.Script) == nil || json.Unmarshal(data, &c.Args) == nil {
		return nil
	}
	return errors.New("a command is a list of strings or one string")
}
