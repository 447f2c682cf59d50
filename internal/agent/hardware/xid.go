package hardware

import (
	"regexp"
	"strings"
	"sync"
)

// hardwareXids are the codes of NVIDIA's Xid catalog that mean an uncorrectable error, or a GPU that needs a
// reset. The others come from the application (13, 31, 43, 45, 68, 109), or report something that was repaired (63, 92).
var hardwareXids = map[string]string{
	"48":  "double bit ECC error",
	"62":  "internal micro-controller halt",
	"64":  "GPU memory remapping failure",
	"74":  "NVLink error",
	"79":  "GPU has fallen off the bus",
	"94":  "contained memory error",
	"95":  "uncontained memory error",
	"119": "GSP RPC timeout",
	"120": "GSP error",
	"140": "unrecovered ECC error",
}

// recoveryXid says what must be done about another Xid. It covers the codes of newer GPUs.
const recoveryXid = "154"

// The driver writes "NVRM: Xid (PCI:0000:3b:00): 79, ...", and older ones leave out "PCI:".
var xidLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\bXid \((?:PCI:)?([0-9A-Fa-f:.]+)[^)]*\): (\d+)\b(.*)`)
})

// parseXid returns the fault that a line of the kernel's log reports, if any.
func parseXid(line string) (Finding, bool) {
	if !strings.Contains(line, "Xid (") {
		return Finding{}, false // it spares most lines the pattern's cost
	}
	match := xidLine().FindStringSubmatch(line)
	if match == nil {
		return Finding{}, false
	}
	device, code, rest := match[1], match[2], match[3]
	name := hardwareXids[code]
	if code == recoveryXid {
		_, action, _ := strings.Cut(rest, " to ")
		name = firstIn(action, "GPU Reset Required", "Node Reboot Required")
	}
	if name == "" {
		return Finding{}, false
	}
	return Finding{Evidence: "Xid " + code + ", " + name, Device: device}, true
}

// firstIn returns the first of the phrases that text holds, or "".
func firstIn(text string, phrases ...string) string {
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			return phrase
		}
	}
	return ""
}
