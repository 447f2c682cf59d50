// Package logline says what a line of a training job's output is, as far as that bears on how the job ended.
package logline

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// Kind is the part that a line plays.
type Kind int

// The kinds of line.
const (
	// Plain is any line of no other kind.
	Plain Kind = iota
	// Step reports training, with a count that rises.
	Step
	// Traceback begins a Python traceback.
	Traceback
	// Chain says that the next traceback comes from handling an error, or from tidying up.
	Chain
	// Error is an exception that is the program's own.
	Error
	// Symptom is an error of CUDA, of a collective or of a lost worker, whose cause may be on an earlier line.
	Symptom
	// Trailer is what libraries and launchers print around any error, such as a stack's frames.
	Trailer
)

// Line is a line that has been read.
type Line struct {
	// Text is the line without its labels.
	Text string
	Kind Kind
	// Task is the label of `srun --label`, and Rank that of PyTorch, Open MPI or Horovod. Each is -1 if there is none.
	Task, Rank int
	// Exception means that the line names an exception, as the last of a traceback does.
	Exception bool
	// count is what a Step has reached.
	count string
}

var patterns = sync.OnceValue(func() (p struct{ label, exception, symptom, ownFault, relay, trailer, step *regexp.Regexp }) {
	re := regexp.MustCompile
	p.label = re(`^(?: *(\d{1,6}): )?(?:\[(?:\d+,)?(\d{1,6})\]<std(?:out|err)>: ?)?(?:\[rank(\d{1,6})\]: ?)?`)
	p.exception = re(`^[\w.]*(?:Error|Exception)\w*(?::|$)`)
	p.symptom = re(`CUDA (?:error|driver|unknown error)|CUDA_ERROR_|CUBLAS_STATUS|CUDNN_STATUS|cuDNN error|No CUDA GPUs|Cuda failure|NVML|` +
		`NCCL (?:[Ee]rror|WARN|communicator|operations)|nccl\w+Error|Watchdog caught|watchdog thread terminated|Dist(?:Backend|Network|Store)Error|` +
		`gloo/transport|Connection (?:reset|closed) by peer|DataLoader worker`)
	p.ownFault = re(`out of memory|OUT_OF_MEMORY|ALLOC_FAILED`)
	p.relay = re(`^[\w.]*(?:ChildFailedError|SignalException|Process(?:Exited|Raised)Exception|CalledProcessError)`)
	p.trailer = re(`^(?:\s|$|[=-]{5}|frame #|Exception raised from|terminate called|Last error:|wandb: |srun: |slurmstepd|make(?:\[\d+\])?: |` +
		`\[?[WEI]\d{3,4} |\[[WE] |\[ *\d+\.\d+\] |Failures:|Root Cause|\[\d+\]:$|\S+ FAILED$|Fatal Python error|(?:Current t|T)hread 0x|Extension modules|` +
		`CUDA kernel errors might be|For debugging consider passing|Compile with .TORCH_USE_CUDA_DSA|Search for .cuda)|NVRM: |NCCL INFO|Aborted|\(core dumped\)`)
	p.step = re(`(?i)(?:\b|_)(?:step|epoch|iter|iteration|batch)["':=\[ ]+(\d[\d.]*)|(\d+)(?:/\d+|it) \[\d|\bloss["':= ]+(\d[\d.]*)`)
	return p
})

// Read reads one line, which has no line end.
func Read(text string) Line {
	p := patterns()
	label := p.label.FindStringSubmatch(text)
	line := Line{Text: text[len(label[0]):], Task: number(label[1]), Rank: max(number(label[2]), number(label[3]))}
	text = line.Text
	line.Exception = p.exception.MatchString(text)
	switch {
	case strings.HasSuffix(text, "Traceback (most recent call last):"):
		line.Kind = Traceback
	case hasPrefix(text, "During handling of the above", "The above exception was the direct", "Exception ignored", "Original Traceback", "Error in atexit"):
		line.Kind = Chain
	case p.relay.MatchString(text):
		line.Kind = Trailer
	case p.symptom.MatchString(text) && !p.ownFault.MatchString(text) && !hasPrefix(text, "    "):
		line.Kind = Symptom
	case line.Exception:
		line.Kind = Error
	default:
		line.readProgress()
	}
	return line
}

func (l *Line) readProgress() {
	p := patterns()
	// A progress bar may begin with spaces, and so does the source that a traceback quotes.
	if match := p.step.FindStringSubmatch(l.Text); match != nil && !hasPrefix(l.Text, "    ", "  File ") {
		l.Kind = Step
		// Lightning's bar has the epoch first, and then the step.
		for _, each := range p.step.FindAllStringSubmatch(l.Text, 3) {
			l.count += each[1] + each[2] + " "
		}
		if strings.TrimSpace(l.count) == "" {
			l.count = match[3]
		}
		l.count = strings.TrimSpace(l.count)
	} else if p.trailer.MatchString(l.Text) {
		l.Kind = Trailer
	}
}

func number(digits string) int {
	n, err := strconv.Atoi(digits)
	if err != nil {
		return -1
	}
	return n
}

func hasPrefix(text string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}

// enoughSteps is more steps than the peers of a failed process still report.
const enoughSteps = 3

// Work tells whether some lines show a job at work.
type Work struct{ counts map[string]bool }

// Add takes a line, in any order.
func (w *Work) Add(line Line) {
	if line.Kind != Step || w.Shown() {
		return
	}
	if w.counts == nil {
		w.counts = map[string]bool{}
	}
	w.counts[line.count] = true
}

// Any reports whether there was a step at all.
func (w *Work) Any() bool { return len(w.counts) > 0 }

// Shown reports whether there were several different steps.
func (w *Work) Shown() bool { return len(w.counts) >= enoughSteps }
