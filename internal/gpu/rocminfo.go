package gpu

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// rocmInfo lists the GPUs in ROCm's order. It is for WSL, where ROCm works without the kernel's driver.
const rocmInfo = "rocminfo"

var colour = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*m") })

func surveyROCmInfo(ctx context.Context, program string) (*Survey, error) {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, ROCrVariable+"=") })
	answer, err := run(ctx, env, program)
	if err != nil {
		return nil, err
	}
	answer.Output = colour().ReplaceAllString(answer.Output, "")
	if answer.Code != 0 {
		return nil, &toolError{rocmInfo, answer}
	}
	return parseAgents(answer.Output), nil
}

// parseAgents reads a section for each processor and each GPU.
func parseAgents(output string) *Survey {
	s := &Survey{Blind: true}
	for _, section := range strings.Split(output, "\nAgent ")[1:] {
		fields := map[string]string{}
		for line := range strings.Lines(section) {
			// The instruction sets further down have a Name too.
			if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok && fields[name] == "" {
				fields[name] = strings.TrimSpace(value)
			}
		}
		if fields["Device Type"] != "GPU" {
			continue
		}
		d := Device{Name: amdName(fields["Marketing Name"], fields["Name"]), Integrated: slices.Contains(integratedTargets, fields["Name"])}
		if fields["Uuid"] != "GPU-XX" {
			d.UUID = fields["Uuid"]
		}
		s.add(d, Use{})
	}
	return s
}
