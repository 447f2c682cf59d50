package stint

import (
	"os"
	"reflect"

	"github.com/stintml/stint/internal/specfile/jobfile"
	"github.com/stintml/stint/job"
)

// LoadSpec reads what `stint run -f` takes: a job file, an sbatch script, an ADS file or a backend's own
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
	if err == nil && spec.Sbatch != nil && spec.Sbatch.Text != "" {
		err = c.applyScript(&spec)
	}
	return spec, err
}

// overlay returns a deep copy of top whose zero fields come from base. Maps and
// sections merge, and lists replace.
func overlay(base, top job.Spec) job.Spec {
	var merged job.Spec
	if !top.Command.IsZero() {
		base.Command = job.Command{}
	}
	for _, layer := range []job.Spec{base, top} {
		copyOver(reflect.ValueOf(&merged).Elem(), reflect.ValueOf(layer))
	}
	return merged
}

func copyOver(dst, src reflect.Value) {
	if src.IsZero() {
		return
	}
	switch src.Kind() {
	case reflect.Struct:
		for i := range src.NumField() {
			if !dst.Field(i).CanSet() {
				dst.Set(src) // a value type of another package, such as time.Time
				return
			}
			copyOver(dst.Field(i), src.Field(i))
		}
	case reflect.Pointer:
		// A pointer to a scalar is how a zero is set on purpose, so it replaces.
		if dst.IsNil() || src.Elem().Kind() != reflect.Struct {
			dst.Set(reflect.New(src.Type().Elem()))
		}
		copyOver(dst.Elem(), src.Elem())
	case reflect.Slice:
		dst.Set(reflect.MakeSlice(src.Type(), src.Len(), src.Len()))
		for i := range src.Len() {
			copyOver(dst.Index(i), src.Index(i))
		}
	case reflect.Map:
		if dst.IsNil() {
			dst.Set(reflect.MakeMapWithSize(src.Type(), src.Len()))
		}
		for key, value := range src.Seq2() {
			item := reflect.New(value.Type()).Elem()
			copyOver(item, value)
			dst.SetMapIndex(key, item)
		}
	default:
		dst.Set(src)
	}
}
