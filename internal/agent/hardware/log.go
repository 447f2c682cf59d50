package hardware

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/base/logline"
	"github.com/stintml/stint/internal/gpu"
)

const (
	// falloutTime is how long after an error others may still follow from it. It is longer than
	// the ten minutes after which PyTorch gives up on a collective.
	falloutTime = 15 * time.Minute
	// busyMinutes is in how many different minutes a job that shows no steps must print, to be taken as working.
	busyMinutes = 30
	// outputLag is how long a task's last output may take to follow srun's report of its exit, which comes by another connection.
	outputLag = 2 * time.Second
)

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

// form is how a line gives a fault. The later forms say more surely that it has just happened.
type form int

const (
	// mentioned is in quotes or in prose.
	mentioned form = iota
	// stated is in the words of CUDA or the driver.
	stated
	// raised is as an exception.
	raised
	// traced is as an exception that has a traceback, or that ends a C++ program.
	traced
)

var forms = sync.OnceValue(func() (p struct{ quoted, stated, raised, fatal *regexp.Regexp }) {
	p.quoted = regexp.MustCompile("(?:^|\\s)['\"`]")
	p.stated = regexp.MustCompile(`CUDA error: |CUDA_ERROR_|cudaError|NVML|NVRM: |` + gpu.NoHandle)
	p.raised = regexp.MustCompile(`\w(?:Error|Exception)\w*: `)
	p.fatal = regexp.MustCompile(`^\s*what\(\):|terminated with exception: |^(?:.*NCCL WARN )?Cuda failure '`)
	return p
})

// sighting is a fault in the log, and what the job has printed since.
type sighting struct {
	Finding
	form form
	at   time.Time
	work logline.Work
	// steppedLate means that a step was reported long after the fault. A job that is stopped may do that as it saves.
	steppedLate bool
	// minutes counts those with plain output, and lastMinute is when the latest began.
	minutes    int
	lastMinute time.Time
	// lastKind is that of the latest line that is not a trailer.
	lastKind logline.Kind
	// freshTraceback means that the latest traceback does not come from handling an earlier error.
	freshTraceback bool
	origin         origin
}

// Log looks for a fault in a replica's output. It is safe for concurrent use.
type Log struct {
	// Identify, if set, is [Driver.Identify].
	Identify func(device string) (name string, foreign bool)
	// Uptime is how long the machine had run when the job started, or 0 if the log is also that of other machines.
	Uptime time.Duration

	mu    sync.Mutex
	fault *sighting
	// tracebacks counts those that have not reached their exception. Several processes may print theirs at once.
	tracebacks int
	// bugAt and symptomAt are when a kernel's bug and any other error of a GPU were last printed.
	bugAt, symptomAt time.Time
	failedStep       string
	// lastExit is srun's latest report before any fault, and lastExitAt when it came.
	lastExit   exit
	lastExitAt time.Time
}

// Fault returns the fault that explains why a job failed by itself after the lines so far, or nil.
func (l *Log) Fault() *Finding {
	return l.finding(func(s *sighting) bool { return !s.steppedLate && (s.form >= raised || s.lastKind == logline.Symptom) })
}

// Stall returns the fault that a job which has not ended is stuck on, or nil.
func (l *Log) Stall() *Finding {
	return l.finding(func(s *sighting) bool { return s.form >= stated })
}

// Raised returns the fault that a process died of, or nil. It holds even if other processes went on.
func (l *Log) Raised() *Finding {
	return l.finding(func(s *sighting) bool { return s.form >= raised })
}

func (l *Log) finding(counts func(*sighting) bool) *Finding {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.fault
	if s == nil || !counts(s) || s.wentOn() {
		return nil
	}
	finding := s.Finding
	finding.Node, finding.Suspects = s.origin.nodes()
	return &finding
}

// FailedStep describes the first of srun's tasks that failed, or is empty.
func (l *Log) FailedStep() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failedStep
}

// wentOn reports whether the job worked after the fault. Steps may also be those of peers, which
// are independent or print late. That shows when a task has died, or when the peers fail in their turn.
func (s *sighting) wentOn() bool {
	byPeers := s.origin.diedOfIt || s.lastKind == logline.Symptom
	return s.work.Shown() && !byPeers
}

// Line takes the next line of output. now is called only if the line matters.
func (l *Log) Line(text []byte, now func() time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fault == nil && !mayMatter(text) {
		return
	}
	line, at := logline.Read(string(text)), now()
	if l.failedStep == "" {
		l.failedStep = describeExit(line.Text)
	}
	if e, ok := parseExit(line.Text); ok && l.fault == nil {
		l.lastExit = e
		l.lastExitAt = at
	}
	finding, isFault := l.parse(line.Text)
	switch {
	case isFault && (at.Sub(l.bugAt) < falloutTime || l.isOld(line.Text, at)):
	case isFault:
		l.note(finding, line, at)
	case firstIn(line.Text, kernelBugs...) != "":
		l.bugAt = at
		if l.fault != nil && l.fault.form < raised {
			l.fault = nil
		}
	case l.fault != nil && !l.fault.survives(line, at):
		l.fault = nil
	}
	switch {
	case line.Kind == logline.Traceback:
		l.tracebacks++
	case line.Exception:
		l.tracebacks = max(l.tracebacks-1, 0)
	}
	if line.Kind == logline.Symptom && !isFault {
		l.symptomAt = at
	}
}

// mayMatter is a quick test that nearly all lines fail.
func mayMatter(line []byte) bool {
	return slices.ContainsFunc(hints, func(hint []byte) bool { return bytes.Contains(line, hint) })
}

var hints = [][]byte{[]byte("rror"), []byte("RROR"), []byte("GPU"), []byte("Xid"), []byte("Cuda failure"), []byte("Traceback"), []byte("Exception")}

// note keeps the first fault, since the later ones follow from it, unless that was a mention or the job got over it.
func (l *Log) note(finding Finding, line logline.Line, at time.Time) {
	given := l.formOf(line, at)
	s := l.fault
	if s != nil && given == mentioned && s.form > mentioned {
		return
	}
	if s == nil || s.form == mentioned || s.wentOn() {
		s = &sighting{Finding: finding, origin: originOf(line)}
		if at.Sub(l.lastExitAt) < outputLag {
			s.origin.early = []exit{l.lastExit}
		}
		l.fault = s
	}
	if s.Device == "" {
		s.Device = finding.Device
	}
	s.origin.again(line)
	s.form = max(s.form, given)
	s.at = at
	s.steppedLate = false
	s.lastKind = logline.Symptom
}

func (l *Log) formOf(line logline.Line, at time.Time) form {
	p := forms()
	isRaised := p.raised.MatchString(line.Text)
	switch {
	case p.fatal.MatchString(line.Text), line.Exception && l.tracebacks > 0:
		return traced
	case line.Exception:
		return raised
	case p.quoted.MatchString(line.Text):
		return mentioned
	case isRaised:
		return raised
	case !p.stated.MatchString(line.Text):
		return mentioned
	case at.Sub(l.symptomAt) < time.Minute:
		return raised // a script shows the driver's state after its program has failed
	}
	return stated
}

// survives takes a line that follows the fault, and reports whether the fault may still be why the job ends.
func (s *sighting) survives(line logline.Line, at time.Time) bool {
	s.work.Add(line)
	s.origin.follow(line, s.work.Shown())
	switch line.Kind {
	case logline.Trailer:
		return true
	case logline.Traceback:
		s.freshTraceback = s.lastKind != logline.Chain
		return true
	case logline.Error:
		// An error that comes straight after an exception is only the clean-up failing.
		isCleanUp := s.form == traced || s.form == raised && !s.freshTraceback
		return isCleanUp && !s.work.Any()
	case logline.Plain, logline.Step:
		if at.Sub(s.lastMinute) >= time.Minute {
			s.minutes++
			s.lastMinute = at
		}
		s.steppedLate = s.steppedLate || line.Kind == logline.Step && at.Sub(s.at) > falloutTime
		outlived := s.work.Shown() && (s.form < raised || s.steppedLate)
		if outlived || s.form == mentioned || s.minutes > busyMinutes {
			return false
		}
	}
	s.lastKind = line.Kind
	return true
}

func (l *Log) parse(line string) (Finding, bool) {
	if strings.HasPrefix(line, "+") {
		return Finding{}, false // a shell's trace of a command, which may only search for such words
	}
	if strings.HasSuffix(line, "?") {
		return Finding{}, false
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
