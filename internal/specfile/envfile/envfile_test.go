package envfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestLoad(t *testing.T) {
	text := "\uFEFF" + strings.ReplaceAll(`# settings

GPUS=0,1
HCA==mlx5_0:1
export B64=YQ==
  SPACED = a b  # why
EMPTY=
NOTHING= # but a comment
COLOUR=#fff
HOME_DIR=$HOME
SINGLE='a "b" \n # c'
DOUBLE="a\n\"b\" \$x C:\dir" # why
KEY="one
two"
GPUS=2,3`, "\n", "\r\n")
	path := filepath.Join(t.TempDir(), ".env")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := Load(path)
	want := map[string]string{
		"GPUS": "2,3", "HCA": "=mlx5_0:1", "B64": "YQ==", "SPACED": "a b", "EMPTY": "", "NOTHING": "", "COLOUR": "#fff",
		"HOME_DIR": "$HOME", "SINGLE": `a "b" \n # c`, "DOUBLE": "a\n\"b\" $x C:\\dir", "KEY": "one\ntwo",
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestErrorsNameTheLineAndQuoteNothing(t *testing.T) {
	for text, want := range map[string]string{
		"A='1\n2'\nhunter2\n": "f:3: this line has no =",
		"hunter2 x=1":         "f:1: what stands before =",
		"=hunter2":            "f:1: what stands before =",
		"\nA=\"hunter2\nB=1":  "f:2: the quote",
		"A='it's hunter2'":    "f:1: text follows",
	} {
		if _, err := parse("f", text); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("export A=\"b\\\"\" # c\nD='e")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parse("f", text)
		quoted := `A="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
		if env, err := parse("f", quoted); err != nil || env["A"] != text {
			t.Errorf("%q gave %q, %v", quoted, env, err)
		}
	})
}
