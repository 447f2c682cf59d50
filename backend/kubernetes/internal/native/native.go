// Package native reads a user's own manifest, and catches the mistakes for which the API server has poor messages.
package native

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// maxObjects bounds the requests that one file can cause.
const maxObjects = 100

// Object is one object of a user's manifest.
type Object struct {
	unstructured.Unstructured
	// Where is FILE:LINE.
	Where string
}

func (o *Object) Errorf(kind error, format string, args ...any) error {
	return job.Errorf(kind, "%s: %w", o.Where, fmt.Errorf(format, args...))
}

// Read returns the objects in a manifest, with a List standing for its items.
func Read(file *job.Native) (objects []*Object, err error) {
	documents, err := strictyaml.ParseAll(file.Source, file.Data)
	if err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	for _, document := range documents {
		if len(document.Repeats) > 0 {
			return nil, document.Repeats[0]
		}
		kind := strictyaml.Lookup(document.Root, "kind")
		items := strictyaml.Lookup(document.Root, "items")
		if kind != nil && kind.Value == "List" && items != nil && items.Kind == yaml.SequenceNode {
			roots = append(roots, items.Content...)
		} else {
			roots = append(roots, document.Root)
		}
	}
	if len(roots) > maxObjects {
		return nil, job.Errorf(job.ErrInvalid, "%s has %d objects, and a job may come with at most %d", file.Source, len(roots), maxObjects)
	}
	for _, root := range roots {
		o := &Object{Where: fmt.Sprintf("%s:%d", file.Source, root.Line)}
		o.Object, _ = strictyaml.Plain(root).(map[string]any)
		if o.GetAPIVersion() == "" || o.GetKind() == "" {
			return nil, o.Errorf(job.ErrInvalid, "this is no Kubernetes object: it needs an apiVersion and a kind")
		}
		if err := cmp.Or(checkMetadata(o), checkNumbers(file.Source, strictyaml.Lookup(root, "spec"))); err != nil {
			return nil, err
		}
		objects = append(objects, o)
	}
	return objects, nil
}

// checkMetadata refuses what the accessors of Unstructured would silently drop.
func checkMetadata(o *Object) error {
	metadata, isMap := o.Object["metadata"].(map[string]any)
	if !isMap && o.Object["metadata"] != nil {
		return o.Errorf(job.ErrInvalid, "metadata must be a mapping")
	}
	for _, field := range []string{"name", "generateName", "namespace"} {
		if _, ok := metadata[field].(string); !ok && metadata[field] != nil {
			return o.Errorf(job.ErrInvalid, "metadata.%s must be text: put it in quotes", field)
		}
	}
	for _, field := range []string{"labels", "annotations"} {
		if _, _, err := unstructured.NestedNullCoercingStringMap(metadata, field); err != nil {
			return o.Errorf(job.ErrInvalid, "metadata.%s must map names to text: put numbers and booleans in quotes", field)
		}
	}
	return nil
}

var (
	variablePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$(\{[A-Za-z_][^}]*\}|[A-Za-z_]\w*)`) })
	numberPattern   = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(replicas|parallelism|completions|instances|cores|spares|quantity|port|numNodes|min(Available|Success)|maxRetry)$|` +
			`(Replicas|Restarts|Seconds|SecondsAfterFinished|Count|Port|ackoffLimit|PerNode|PerWorker)$`)
	})
)

// checkNumbers names the variables of a template that were left where numbers belong.
// The server would name only a type, and not every operator's schema would notice.
func checkNumbers(file string, spec *yaml.Node) error {
	var variables []string
	var first *yaml.Node
	var walk func(n *yaml.Node, numbers bool)
	walk = func(n *yaml.Node, numbers bool) {
		switch n.Kind {
		case yaml.SequenceNode:
			for _, item := range n.Content {
				walk(item, false)
			}
		case yaml.MappingNode:
			for key, value := range strictyaml.Pairs(n) {
				switch {
				case slices.Contains([]string{"metadata", "labels", "annotations", "nodeSelector", "envVars", "sparkConf", "hadoopConf"}, key.Value):
				case value.Kind != yaml.ScalarNode:
					walk(value, key.Value == "requests" || key.Value == "limits")
				case numbers || numberPattern().MatchString(key.Value):
					name := variablePattern().FindString(value.Value)
					if name != "" && len(variables) < 20 && !slices.Contains(variables, name) {
						variables = append(variables, name)
						first = cmp.Or(first, key)
					}
				}
			}
		}
	}
	if spec != nil {
		walk(spec, false)
	}
	if first == nil {
		return nil
	}
	others := ""
	if len(variables) > 1 {
		others = " (so do others: " + strings.Join(variables[1:], ", ") + ")"
	}
	return job.Errorf(job.ErrInvalid, "%s:%d: %s needs a number and has the variable %s%s: fill them in, as with `envsubst <%[1]s | stint run -f -`",
		file, first.Line, first.Value, variables[0], others)
}
