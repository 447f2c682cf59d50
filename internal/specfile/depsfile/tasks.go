package depsfile

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/stintml/stint/internal/base/textfile"
)

// pixiManifest is the part of a pixi workspace that says where its tasks run. Each task and each environment has several forms.
type pixiManifest struct {
	Tasks        map[string]any
	Feature      map[string]struct{ Tasks map[string]any }
	Environments map[string]any
}

// readPixiManifest gives no error for a file that is missing or wrong, since pixi reports those best.
func readPixiManifest(dir string) (m pixiManifest) {
	if text, err := textfile.Load(filepath.Join(dir, pixiToml), maxFileSize); err == nil {
		_ = toml.Unmarshal(text, &m)
		return m
	}
	var project struct{ Tool struct{ Pixi pixiManifest } }
	text, _ := textfile.Load(filepath.Join(dir, pyproject), maxFileSize)
	_ = toml.Unmarshal(text, &project)
	return project.Tool.Pixi
}

// environmentsOf returns the environments of a task and of those that it depends on, its own first. given is the one to try first.
func (m pixiManifest) environmentsOf(task, given string) (names []string) {
	queue := [][2]string{{task, given}}
	for i := 0; i < len(queue); i++ {
		definition, environment := m.find(queue[i][0], queue[i][1])
		table, isTable := definition.(map[string]any)
		dependencies, isAlias := definition.([]any)
		if isTable {
			dependencies = asList(table["depends-on"])
			isAlias = table["cmd"] == nil
		}
		if !isAlias && !slices.Contains(names, environment) {
			names = append(names, environment)
		}
		for _, dependency := range dependencies {
			next := [2]string{"", environment}
			next[0], _ = dependency.(string)
			if table, ok := dependency.(map[string]any); ok {
				next[0], _ = table["task"].(string)
				if name, ok := table["environment"].(string); ok {
					next[1] = name
				}
			}
			if !slices.Contains(queue, next) {
				queue = append(queue, next)
			}
		}
	}
	return names
}

// find returns a task and the environment that has it. A word that is no task runs in the given one.
func (m pixiManifest) find(task, given string) (definition any, environment string) {
	for _, name := range append([]string{given}, slices.Sorted(maps.Keys(m.Environments))...) {
		features := m.Environments[name]
		if table, ok := features.(map[string]any); ok {
			features = table["features"]
		}
		for _, feature := range asList(features) {
			if key, _ := feature.(string); m.Feature[key].Tasks[task] != nil {
				return m.Feature[key].Tasks[task], name
			}
		}
		if m.Tasks[task] != nil {
			return m.Tasks[task], name
		}
	}
	return nil, given
}

// asList takes a value that may be given alone or in a list.
func asList(value any) []any {
	if list, isList := value.([]any); isList || value == nil {
		return list
	}
	return []any{value}
}
