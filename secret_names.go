package stint

import (
	"fmt"
	"strings"

	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// secretSource reads the secrets that a spec names.
//
// Whoever types $TOKEN for TOKEN gives a value where a name belongs, and a token can
// look just like a name. So no error quotes a name until it is known to be one.
type secretSource struct {
	environ []string
	// known says that these are names, since the job that this one retries found them.
	known bool
}

// lookup returns the value of the variable name. where says which flag or field gave the name.
func (s secretSource) lookup(where, name string) (string, error) {
	if value, ok := envvars.Parse(s.environ)[name]; ok {
		return value, nil
	}
	if s.known {
		return "", job.Errorf(job.ErrInvalid, "secret %s is not set in your environment: export it first", name)
	}
	var variables []string
	for _, entry := range s.environ {
		variable, value, _ := strings.Cut(entry, "=")
		if value == name && variable != "_" {
			return "", job.Errorf(job.ErrInvalid, "%s is the value of %s: give the name, %[2]s, with no $", where, variable)
		}
		variables = append(variables, variable)
	}
	hint := ""
	if near := strictyaml.Suggest(name, variables); near != "" {
		hint = fmt.Sprintf(" (did you mean %s?)", near)
	}
	return "", job.Errorf(job.ErrInvalid, "%s is not set in your environment%s: export the variable, and give its name with no $. "+
		"What you gave is not shown, since it could be the secret itself", where, hint)
}

// nth names one of several uses of a flag by its place, counted from 1.
func nth(what string, i, total int) string {
	if total == 1 {
		return "the " + what
	}
	return fmt.Sprintf("%s %d of %d", what, i+1, total)
}
