//go:build e2e

package dashboard_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stintml/stint/test/harness"
)

// browser is headless Chromium, spoken to in WebDriver.
type browser struct {
	t       *testing.T
	session string
}

func newBrowser(t *testing.T) *browser {
	port := harness.NewUser(t).Start("chromedriver", "--port=0").AwaitMatch(`on port ([1-9]\d*)\.`)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--hide-scrollbars", "--window-size=1360,1100",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	b := &browser{t: t, session: "http://127.0.0.1:" + port + "/session"}
	var created struct{ SessionID string }
	b.call("POST", "", map[string]any{"capabilities": map[string]any{"alwaysMatch": map[string]any{
		"goog:chromeOptions": map[string]any{"args": args}, "goog:loggingPrefs": map[string]string{"browser": "ALL"},
	}}}, &created)
	b.session += "/" + created.SessionID
	t.Cleanup(func() { b.call("DELETE", "", struct{}{}, nil) })
	return b
}

func (b *browser) call(method, path string, body, result any) {
	b.t.Helper()
	var content io.Reader
	if body != nil {
		data, _ := json.Marshal(body)
		content = bytes.NewReader(data)
	}
	request, _ := http.NewRequest(method, b.session+path, content)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		b.t.Fatal(err)
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		b.t.Fatalf("%s %s: %.600s", method, path, data)
	}
	if err := json.Unmarshal(data, &struct{ Value any }{result}); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.call("POST", "/url", map[string]string{"url": url}, nil)
}

func (b *browser) eval(expression string) any {
	b.t.Helper()
	var value any
	b.call("POST", "/execute/sync", map[string]any{"script": "return " + expression, "args": []any{}}, &value)
	return value
}

func (b *browser) await(condition string) {
	b.t.Helper()
	harness.Eventually(b.t, func() error {
		if b.eval("Boolean("+condition+")") == true {
			return nil
		}
		return fmt.Errorf("not true: %s\nthe page says:\n%.3000s", condition, b.eval("document.body.innerText"))
	})
}

func (b *browser) awaitText(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("[...document.querySelectorAll(%q)].some(n => n.textContent.includes(%q))", selector, text))
}

func (b *browser) element(selector string) string {
	b.t.Helper()
	var found map[string]string
	b.call("POST", "/element", map[string]string{"using": "css selector", "value": selector}, &found)
	for _, id := range found {
		return "/element/" + id
	}
	return ""
}

const enterKey = "\ue007"

func (b *browser) press(selector, keys string) {
	b.t.Helper()
	b.call("POST", b.element(selector)+"/value", map[string]string{"text": keys}, nil)
}

// point moves the mouse to x pixels right of an element's middle.
func (b *browser) point(selector string, x int) {
	b.t.Helper()
	origin := map[string]string{"element-6066-11e4-a52e-4f735466cecf": strings.TrimPrefix(b.element(selector), "/element/")}
	b.call("POST", "/actions", map[string]any{"actions": []any{map[string]any{
		"type": "pointer", "id": "mouse", "actions": []any{map[string]any{"type": "pointerMove", "origin": origin, "x": x, "y": 0}},
	}}}, nil)
}

// wantQuietConsole fails on a script error or a request that the content policy stopped.
func (b *browser) wantQuietConsole() {
	b.t.Helper()
	var entries []struct{ Level, Message string }
	b.call("POST", "/se/log", map[string]string{"type": "browser"}, &entries)
	for _, entry := range entries {
		if entry.Level == "SEVERE" {
			b.t.Errorf("the browser's console says: %s", entry.Message)
		}
	}
}

// screenshot saves the page in STINT_TEST_SCREENSHOTS, if that is set.
func (b *browser) screenshot(name string) {
	b.t.Helper()
	if dir := os.Getenv("STINT_TEST_SCREENSHOTS"); dir != "" {
		var png []byte
		b.call("GET", "/screenshot", nil, &png)
		if err := os.WriteFile(filepath.Join(dir, name+".png"), png, 0o644); err != nil {
			b.t.Fatal(err)
		}
	}
}
