package hardware

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// survivedAfter is how long a job must go on printing after a fault to have survived it. It is longer than
// the ten minutes after which PyTorch gives up on a collective.
const survivedAfter = 15 * time.Minute

// cudaFaults maps what CUDA's runtime and driver libraries, and NVML, call a fault to the evidence for it.
var cudaFaults = []struct {
	evidence string
	names    []string
}{
	{"uncorrectable ECC error", []string{"uncorrectable ECC error", "CUDA_ERROR_ECC_UNCORRECTABLE", "cudaErrorECCUncorrectable"}},
	{"uncorrectable NVLink error", []string{"uncorrectable NVLink error", "CUDA_ERROR_NVLINK_UNCORRECTABLE", "cudaErrorNvlinkUncorrectable"}},
	{gpuLost, []string{"NVML_ERROR_GPU_IS_LOST", "NVMLError_GpuIsLost"}},
	{needsReset, []string{"NVML_ERROR_RESET_REQUIRED", "NVMLError_ResetRequired"}},
}

// kernelBugs are a kernel's own errors. CUDA fails every later call of the process, so what follows them shows nothing.
var kernelBugs = []string{
	"device-side assert triggered", "an illegal memory access", "an illegal instruction", "misaligned address",
	"CUDA_ERROR_ASSERT", "CUDA_ERROR_ILLEGAL_", "CUDA_ERROR_MISALIGNED_ADDRESS",
}

var patterns = sync.OnceValue(func() (p struct{ raised, bug, srunExit *regexp.Regexp }) {
	p.raised = regexp.MustCompile(`\w(?:Error|Exception)\w*: |what\(\):|with exception: `)
	p.bug = regexp.MustCompile(`out of memory|\b(?:Assertion|Attribute|FileNotFound|Import|Index|Key|Memory|ModuleNotFound|Name|NotImplemented|` +
		`Syntax|Type|UnboundLocal|Value|ZeroDivision)Error\b`)
	p.srunExit = regexp.MustCompile(`^srun: error: ([\w.-]+): tasks? [\d,-]+: `)
	return p
})

// Log looks for a fault in a replica's output. It is not safe for concurrent use.
type Log struct {
	// Identify, if set, is [Driver.Identify].
	Identify func(device string) (name string, foreign bool)

	fault *Finding
	// raised means that the fault was printed as an exception, and not just mentioned.
	raised bool
	// faultAt and bugAt are when a fault and a kernel's bug were last printed.
	faultAt, bugAt time.Time
}

// Fault returns the fault that best explains a failure after the lines so far, or nil.
func (l *Log) Fault() *Finding { return l.fault }

// Line takes the next line of output. now is called only if the line matters.
func (l *Log) Line(line []byte, now func() time.Time) {
	if l.fault != nil && now().Sub(l.faultAt) > survivedAfter {
		l.fault = nil
	}
	if !mayMatter(line) {
		return
	}
	text := string(line)
	finding, isFault := l.parse(text)
	switch {
	case isFault && now().Sub(l.bugAt) < survivedAfter:
	case isFault:
		l.note(finding, patterns().raised.MatchString(text), now())
	case firstIn(text, kernelBugs...) != "":
		l.bugAt = now()
		l.doubt()
	case l.fault == nil:
	case patterns().bug.MatchString(text):
		l.doubt()
	case l.fault.Node == "":
		if match := patterns().srunExit.FindStringSubmatch(text); match != nil {
			l.fault.Node = match[1]
		}
	}
}

// mayMatter is a quick test that nearly all lines fail.
func mayMatter(line []byte) bool {
	return slices.ContainsFunc(hints, func(hint []byte) bool { return bytes.Contains(line, hint) })
}

var hints = [][]byte{[]byte("rror"), []byte("RROR"), []byte("GPU"), []byte("Xid"), []byte("Cuda failure")}

// note keeps the first fault, since the later ones follow from it.
func (l *Log) note(finding Finding, raised bool, at time.Time) {
	if l.fault == nil {
		l.fault = &finding
		l.raised = false
	}
	if l.fault.Device == "" {
		l.fault.Device = finding.Device
	}
	l.raised = l.raised || raised
	l.faultAt = at
}

// doubt takes a sign of a bug. One that follows a raised fault is only the clean-up failing. One that
// follows a mere mention is why the job failed.
func (l *Log) doubt() {
	if !l.raised {
		l.fault = nil
	}
}

func (l *Log) parse(line string) (Finding, bool) {
	if strings.HasPrefix(line, "+") {
		return Finding{}, false // a shell's trace of a command, which may only search for such words
	}
	finding, ok := parseXid(line)
	if !ok {
		finding, ok = parseLost(line)
	}
	for _, fault := range cudaFaults {
		if !ok && firstIn(line, fault.names...) != "" {
			return Finding{Evidence: fault.evidence}, true
		}
	}
	device := finding.Device
	finding.Device = ""
	if ok && l.Identify != nil {
		var foreign bool
		finding.Device, foreign = l.Identify(device)
		ok = !foreign
	}
	return finding, ok
}
