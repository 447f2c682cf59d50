package strictyaml

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/stintml/stint/job"
)

func FuzzDecode(f *testing.F) {
	f.Add("types: {a: &a {gpus: 1}, b: {<<: *a}}\npatch: [1, {a: b}]")
	f.Add(`{"args": [1, "a", null]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if err := decode(text, &sample{}); err != nil && !errors.Is(err, job.ErrInvalid) {
			t.Errorf("an error of no kind: %v", err)
		}
	})
}

// asJSON returns a value as it is read back from JSON.
func asJSON(value any) (back any, err error) {
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, &back)
	}
	return back, err
}

func FuzzJSONIsReadAsTheStandardLibraryReadsIt(f *testing.F) {
	f.Add(`{"a": [1, -0, 2.5e3, 18446744073709551610, 18446744073709551616, -9223372036854775809, "\ud83d\ude80", null, true], "<<": {"b": "010"}, "a": {}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var want any
		if json.Unmarshal([]byte(text), &want) != nil {
			return
		}
		docs, err := ParseAll("f", []byte(text))
		if err != nil && WithoutPlace(err, "f").Error() != tooDeep() {
			t.Fatal(err)
		} else if len(docs) == 0 {
			return
		}
		if got, err := asJSON(Plain(docs[0].Root)); err != nil || !cmp.Equal(want, got) {
			t.Errorf("read %#v (%v), want %#v", got, err, want)
		}
	})
}

// texts is a value with every scalar as its text, and every key too.
type texts struct{ Value any }

func (v *texts) UnmarshalYAML(n *yaml.Node) (err error) {
	switch n.Kind {
	case yaml.MappingNode:
		var m map[string]texts
		err = n.Decode(&m)
		v.Value = m
	case yaml.SequenceNode:
		var list []*texts
		err = n.Decode(&list)
		v.Value = list
	default:
		v.Value = n.Value
	}
	return err
}

// hasOnlyTextKeys is false where the library would convert or drop a key, such as 1 or null.
func hasOnlyTextKeys(n *yaml.Node) bool {
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 && (child.ShortTag() != "!!str" || child.Value == "<<") || !hasOnlyTextKeys(child) {
			return false
		}
	}
	return true
}

func FuzzAliasesAndMergesAreResolvedAsTheLibraryDoes(f *testing.F) {
	f.Add("a: &a {x: 1, y: [2]}\nb: &b {<<: *a, x: 3}\nc: {z: *a, <<: [*b, *a, {w: ~}]}\n")
	f.Fuzz(func(t *testing.T, text string) {
		root, err := Parse("f", []byte(text))
		var want, got texts
		if err != nil || root == nil || json.Valid([]byte(text)) || !hasOnlyTextKeys(root) || yaml.Unmarshal([]byte(text), &want) != nil || want.Value == nil {
			return
		}
		if err := root.Decode(&got); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%v\n%s", err, cmp.Diff(want, got))
		}
	})
}
