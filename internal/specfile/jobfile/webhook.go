package jobfile

import (
	"bytes"

	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/internal/specfile/strictyaml"
)

// HoldsWebhook reports whether text is a job or config file with a webhook's URL, which is a secret.
func HoldsWebhook(text []byte) bool {
	if !bytes.Contains(text, []byte("webhook")) {
		return false
	}
	root, err := strictyaml.Parse("", text)
	return err == nil && holdsWebhook(root)
}

// holdsWebhook also looks in a job file's overrides and a config file's defaults, for every target.
func holdsWebhook(root *yaml.Node) bool {
	for _, target := range strictyaml.Pairs(strictyaml.Lookup(root, "targets")) {
		if setsWebhook(target) || setsWebhook(strictyaml.Lookup(target, "defaults")) {
			return true
		}
	}
	return setsWebhook(root)
}

func setsWebhook(spec *yaml.Node) bool {
	notify := strictyaml.Lookup(spec, "notify")
	return !strictyaml.IsNull(strictyaml.Lookup(notify, "webhook"))
}
