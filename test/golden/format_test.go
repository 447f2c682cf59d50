package golden

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// readable turns JSON into YAML with sorted keys, so that a change is a line or two in a diff.
func readable(t *testing.T, data []byte) string {
	t.Helper()
	var value any
	must(t, yaml.Unmarshal(data, &value))
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	must(t, encoder.Encode(unfold(t, value)))
	return text.String()
}

// unfold decodes each field that is a JSON object in a string, such as a plan, and marks its key.
func unfold(t *testing.T, value any) any {
	t.Helper()
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			value[i] = unfold(t, item)
		}
	case map[string]any:
		fields := map[string]any{}
		for key, field := range value {
			text, _ := field.(string)
			if strings.HasPrefix(text, "{") && json.Valid([]byte(text)) {
				key += " (JSON text)"
				must(t, yaml.Unmarshal([]byte(text), &field))
			}
			fields[key] = unfold(t, field)
		}
		return fields
	}
	return value
}

// varying finds, in each pattern's group, the values that differ from run to run.
var varying = []struct {
	pattern     *regexp.Regexp
	placeholder string
}{
	{regexp.MustCompile(`stintml\.github\.io/submission: \S+(-[a-z0-9]{5})\n`), "-NONCE"},
	{regexp.MustCompile(`stintml\.github\.io/submission: ("?[a-z0-9]+"?)\n`), "SUBMISSION"},
	{regexp.MustCompile(`jobName: \S+_stint_[^_]+(_[a-z0-9]{6})`), "_NONCE"},
	{regexp.MustCompile(`clientToken: ("?[0-9a-f]{32}"?)\n`), "TOKEN"},
	{regexp.MustCompile(`created: (\d{16})\n`), "TIME"},
}

// steady replaces each value that varies, wherever it occurs. Different values get different
// numbers, so the text still shows which of them are the same.
func steady(text string) string {
	for _, v := range varying {
		for n := 1; ; n++ {
			match := v.pattern.FindStringSubmatch(text)
			if match == nil {
				break
			}
			text = strings.ReplaceAll(text, match[1], v.placeholder+strconv.Itoa(n))
		}
	}
	return text
}
