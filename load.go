package stint

import (
	"os"

	"github.com/stintml/stint/internal/specfile/jobfile"
	"github.com/stintml/stint/job"
)

// LoadSpec reads what `stint run -f` takes: a job file, an ADS file or a backend's own
// manifest. The path "-" is standard input.
//
// The file's overrides for c's target are applied, and that target's defaults lie beneath. Submit
// the result with [SubmitOptions.NoDefaults], or a default that the file clears comes back.
// A file that holds a webhook's URL is left out of the snapshots that c takes from then on.
func (c *Client) LoadSpec(path string) (job.Spec, error) {
	target, err := c.Target()
	if err != nil {
		return job.Spec{}, err
	}
	spec, notices, err := jobfile.Load(path, jobfile.Options{
		Target:   target.Name,
		Base:     target.Defaults,
		Stdin:    os.Stdin,
		OnSecret: func() { c.excludeJobFile(path) },
	})
	for _, notice := range notices {
		c.options.Notify(notice)
	}
	return spec, err
}
