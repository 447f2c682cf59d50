// Package diagnose names the cause of a failed job from its status and last lines.
package diagnose

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// Evidence is what is known of a failure.
type Evidence struct {
	Status *job.Status
	// Lines are the last lines of the replica that failed first.
	Lines []string
	// LeftOut returns the ignore rule that kept a file of the submitter's folder out of the snapshot.
	LeftOut func(relative string) (rule string, ok bool)
	// Find returns the paths in that folder that match a pattern. It is set if LeftOut is.
	Find func(pattern string) []string
	// NoImages means that the target refuses --image.
	NoImages bool
}

type signature struct {
	reason  job.Reason
	pattern *regexp.Regexp
	// message and fix may use $1 for the pattern's first group. With no fix, [withPackageAdvice] gives one.
	message, fix string
}

// signatures is ordered: a cause comes before the errors that follow from it.
var signatures = sync.OnceValue(func() []signature {
	re := regexp.MustCompile
	return []signature{
		{"CUDAOutOfMemory", re(`(?:CUDA|HIP) out of memory|(?:CUDA|HIP) error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|OOM when allocating tensor|RESOURCE_EXHAUSTED: Out of memory|CUBLAS_STATUS_ALLOC_FAILED`),
			"the GPU ran out of memory",
			"lower the batch size, use mixed precision or gradient checkpointing, or ask for a larger --gpu-type"},
		{"SharedMemory", re(`(?i)insufficient shared memory|out of shared memory|unable to (?:write to file|allocate shared memory|open shared memory object).*(?:/torch_|shm)|error while creating shared memory segment|/dev/shm.*No space left|DataLoader worker .* killed by signal: Bus error`),
			"shared memory (/dev/shm) ran out",
			"use fewer data loader workers, or give the job more --memory, by which /dev/shm is sized in a container"},
		{diskFull, re(`(?i)No space left on device|Disk quota exceeded|the disk that holds .* is full`), "the disk is full", freeSpace},
		{diskFull, re(`PytorchStreamWriter failed writing file|inline_container\.cc:\d+\] \. unexpected pos`),
			"PyTorch could not write a file, most likely because the disk is full", freeSpace},
		{job.ReasonOutOfMemory, re(`\bMemoryError\b|Cannot allocate memory|DefaultCPUAllocator: (?:can't allocate|not enough) memory|std::bad_alloc|java\.lang\.OutOfMemoryError`),
			"the host ran out of memory", moreMemory},
		{job.ReasonOutOfMemory, re(`Detected \d+ oom[-_]kill event|^srun: error: .*: Out Of Memory`),
			"a step used more memory than the job asked for, and the kernel killed it", moreMemory},
		{job.ReasonOutOfMemory, re(`DataLoader worker .* killed by signal: Killed`),
			"a data loader worker was killed, most likely because the host ran out of memory", moreMemory},
		{noGPU, re(`No (?:CUDA|HIP) GPUs are available|no (?:CUDA|ROCm)-capable device is detected|CUDA_ERROR_NO_DEVICE|Found no NVIDIA driver|No supported gpu backend found|` +
			`only supported with GPUs, no GPUs found|on a CUDA device but torch.cuda.is_available\(\) is False`), "the program found no GPU", ""},
		{"UnwritableClaim", re(`the job's storage: .* /stint/claims/([^/]+)/.*: permission denied`), "the job's user may not write to the claim $1",
			"give the claim to a group with securityContext.fsGroup in kubernetes.podPatch, or set kubernetes.runAsUser to its owner"},
		{"WrongArchitecture", re(`(?i)exec format error|cannot execute binary file`),
			"a program was built for another CPU architecture, or a script has no #! line",
			"build the image or program for the node (docker build --platform linux/amd64), or name the script's interpreter"},
		{managedPython, re(`error: externally-managed-environment|The interpreter at .* is externally managed`),
			"this Python belongs to the system, so nothing may be installed in it", ""},
		{"NoPackageIndex", re(`(?i)(?:cause:|▶) (?:dns error|tcp connect error)`), "uv or pixi could not reach its packages from the job's node",
			"have stint build them beforehand, with --deps-extra, --deps-group or --deps-env, or name a mirror with --package-index"},
		{missingModule, re(`^stint: a notebook needs (\w+)`), "Python has no module $1" + forNotebook, ""},
		{missingModule, re(`No module named '?([\w.]+)'?`), "Python has no module $1", ""},
		{"NCCLTimeout", re(`Watchdog caught collective operation timeout|NCCL (?:communicator was aborted|operations have failed or timed out|[Tt]imeout)|ncclTimeout`),
			"an NCCL collective timed out: one rank did not reach it, or the nodes cannot reach each other",
			"see where each rank stopped with `stint logs --rank N`, and run again with -e NCCL_DEBUG=INFO to check the network"},
		{missingCommand, re(`([\w./+-]+): (?:command )?not found\s*$`), noCommand + "$1", ""},
	}
})

// lastLineSignatures are errors that a program may also print and survive, so they count only as its last line.
var lastLineSignatures = sync.OnceValue(func() []signature {
	re := regexp.MustCompile
	return []signature{
		{"MissingFile", re(`can't open file '(?:[^']*/)?([^']+)': \[Errno 2\]`), "there is no script $1", findFile},
		{"MissingFile", re(`FileNotFoundError: .*: '([^']+)'$`), "there is no file $1", findFile},
		{"BadArguments", re(`^\S+: error: ((?:unrecognized arguments|argument|the following arguments)\b.*)`),
			"the program refused its arguments: $1", "fix the command; stint's own flags go before it, and all that follows its first word is the program's"},
		{"BadNotebook", re(`^stint: (.*\bnotebook\b.*)`), "$1", "correct the notebook or its parameters, and submit again"},
		{"Exception", re(`^([\w.]+(?:Error|Exception)(?:: .*)?)$`),
			"the program raised $1", "fix the code that the traceback names; `stint run -i` gives it a terminal for a debugger"},
	}
})

func recognise(known []signature, lines []string) (job.Cause, bool) {
	for _, s := range known {
		for _, line := range slices.Backward(lines) {
			if match := s.pattern.FindStringSubmatchIndex(line); match != nil {
				return job.Cause{Reason: s.reason, Message: string(s.pattern.ExpandString(nil, s.message, line, match)), Fix: s.fix}, true
			}
		}
	}
	return job.Cause{}, false
}

// OwnLines drops torchrun's traceback, which follows the worker's and would push it out of sight.
func OwnLines(lines []string) []string {
	start := slices.IndexFunc(lines, func(line string) bool {
		return strings.Contains(line, "elastic/multiprocessing/api.py") && strings.Contains(line, "] failed (exitcode")
	})
	if start > 0 {
		return lines[:start]
	}
	return lines
}

const (
	diskFull            = job.ReasonDiskFull
	noGPU    job.Reason = "NoGPU"
)

const (
	findFile   = "check the spelling, and that the path is relative to the submitted folder; pass data from elsewhere with --input"
	freeSpace  = "free space where the job writes, for example with `stint prune`, or keep fewer checkpoints; check your quota, and on a cloud or Kubernetes ask for more --disk"
	moreMemory = "ask for more --memory, or use a smaller batch or fewer data loader workers"
)

// Failure returns the cause of a failed job. One that it cannot name has the reason Unknown.
func Failure(e Evidence) job.Cause {
	if e.Status.Reason != job.ReasonSetupFailed {
		e.Lines = sinceWork(e.Lines)
	}
	for _, explain := range []func(Evidence) (job.Cause, bool){fullStorage, gpuFault, leftOutFile, readOnlyFolder, noProgress, failedOutput, fromReason, mistypedCommand} {
		if cause, ok := explain(e); ok {
			return cause
		}
	}
	if cause, ok := fromSignatures(e); ok {
		return cause
	}
	// On a full disk the command's error may not reach the log, so the warnings are searched too.
	for _, warning := range e.Status.Warnings {
		if cause, ok := recognise(signatures(), []string{warning}); ok && cause.Reason == diskFull {
			return cause
		}
	}
	status := e.Status
	switch {
	case status.Reason == job.ReasonCannotStart && status.ExitStatus() == 126:
		return job.Cause{Reason: "NotExecutable", Message: "the command cannot be executed", Fix: "make it executable with chmod +x, or name its interpreter"}
	case status.Reason == job.ReasonCannotStart:
		return withPackageAdvice(job.Cause{Reason: missingCommand, Message: "the command was not found"}, e)
	case status.Reason == job.ReasonSetupFailed && strings.Contains(status.Message, "cannot build the environment"):
		return job.Cause{Reason: status.Reason, Message: "the job's environment could not be built", Fix: "follow the installer's message, and submit again"}
	case status.Reason == job.ReasonSetupFailed:
		return job.Cause{Reason: status.Reason, Message: "the job's code or environment could not be prepared", Fix: "fix the step that the message and the last lines name"}
	case status.Reason == job.ReasonHung:
		return job.Cause{Reason: status.Reason, Message: "the watchdog saw no progress", Fix: "raise --hang-timeout if the pause is normal, or add --retries to restart from the checkpoint"}
	}
	// A program may crash as it exits after an exception, but SIGKILL comes whatever it last printed.
	if cause, ok := fatalSignal(e); ok && cause.Reason == killed {
		return cause
	}
	own := OwnLines(e.Lines)
	if cause, ok := noTerminal(status, own); ok {
		return cause
	}
	if cause, ok := recognise(lastLineSignatures(), lastWords(own)); ok {
		return cause
	}
	if cause, ok := hydraError(own); ok {
		return cause
	}
	if cause, ok := fatalSignal(e); ok {
		return cause
	}
	return job.Cause{Reason: "Unknown", Message: "unknown; the output shows none of the faults that stint recognises", Fix: "read the whole output: stint logs " + e.Status.ID}
}

// fromSignatures looks for a known error in the lines that ended the job.
func fromSignatures(e Evidence) (job.Cause, bool) {
	lines := e.Lines
	// An installer prints the cause long before the error with which it gives up.
	if e.Status.Reason != job.ReasonSetupFailed {
		lines = ending(lines)
	}
	cause, ok := recognise(signatures(), append(slices.Clone(lines), e.Status.Message))
	_, signalled := fatalSignal(e)
	switch {
	case !ok, signalled && (cause.Reason == missingModule || cause.Reason == missingCommand):
		return job.Cause{}, false
	case cause.Reason == noGPU:
		return withGPUAdvice(cause, e.Status), true
	}
	return withPackageAdvice(cause, e), true
}

func withGPUAdvice(cause job.Cause, status *job.Status) job.Cause {
	switch {
	case status.GPUs > 0:
		cause.Fix = "check that the job does not change CUDA_VISIBLE_DEVICES, and that `nvidia-smi` or `rocminfo` works in it"
	case status.Spec != nil && status.Spec.Sbatch != nil:
		cause.Fix = "the script asked for none: add --gpus 1, or the line #SBATCH --gres=gpu:1"
	default:
		cause.Fix = "the job asked for none: add --gpus 1"
	}
	return cause
}

// fullStorage explains a job that could not even record its own end.
func fullStorage(e Evidence) (job.Cause, bool) {
	return job.Cause{Reason: diskFull, Message: "the disk is full", Fix: freeSpace}, strings.Contains(e.Status.Message, slurmjob.StorageFull)
}

// mistypedCommand explains a first word that was not meant as a program's name.
func mistypedCommand(e Evidence) (job.Cause, bool) {
	status := e.Status
	if status.Reason != job.ReasonCannotStart || status.Spec == nil || len(status.Spec.Command.Args) == 0 {
		return job.Cause{}, false
	}
	word := status.Spec.Command.Args[0]
	cause := job.Cause{Reason: missingCommand, Message: noCommand + strconv.Quote(word)}
	name, _, assigns := strings.Cut(word, "=")
	switch {
	case !strings.Contains(status.Message, word):
		return cause, false
	case assigns && !strings.ContainsAny(name, " /"):
		cause.Fix = "no shell reads the command, so set the variable with -e " + name + "=VALUE"
	case strings.Contains(word, " "):
		cause.Fix = "give the command as separate words, with no quotes around it; for a line of shell, write sh -c '...'"
	case strings.HasSuffix(word, ".yaml") || strings.HasSuffix(word, ".yml"):
		cause.Fix = "to run a job file: stint run -f " + word
	case slices.Contains([]string{".py", ".sh", ".ipynb"}, path.Ext(word)) && status.ExitStatus() == 127 && strings.Contains(status.Message, word+": "):
		cause = job.Cause{Reason: "MissingFile", Message: "there is no script " + word, Fix: findFile}
	}
	return cause, cause.Fix != ""
}

// failedOutput explains a copy to the job's own output, which has nothing to do with the target's storage.
func failedOutput(e Evidence) (job.Cause, bool) {
	status := e.Status
	return job.Cause{
		Reason: status.Reason, Message: "the command succeeded, but its files could not be copied to its --output-uri",
		Fix: "check that the place exists and has room, and that the job's credentials may write there; to fetch this run's results: stint pull " + status.ID,
	}, status.Reason == job.ReasonSaveFailed && strings.Contains(status.Message, " could not be copied to ")
}

// fromReason explains the endings that stint or the backend caused, whatever the log says.
func fromReason(e Evidence) (job.Cause, bool) {
	resume := "stint retry --resume " + e.Status.ID
	known, ok := map[job.Reason]struct{ message, fix string }{
		job.ReasonOutOfMemory: {"the job used more memory than it asked for or its node had, and the kernel killed it", moreMemory},
		job.ReasonTimedOut:    {"the job reached its time limit", "raise the limit, or run it with --until-done so that it goes on by itself; to go on from its checkpoints now: " + resume},
		job.ReasonPreempted:   {"the job was preempted or requeued more often than it allows", "raise --priority or retry.disruptions, then: " + resume},
		job.ReasonLost:        {"the job's agent or node went away", "with --retries it would restart by itself; now: " + resume},
		job.ReasonDiskFull: {"the job wrote more to its node's disk than its limit allows",
			"ask for more with --disk, or write to a claim; a limit in kubernetes.podPatch must be raised there"},
		job.ReasonSaveFailed: {"the command succeeded, but its results could not be saved",
			"check the space and your rights in the target's storage: stint doctor --probe"},
		job.ReasonStartTimeout: {"the replicas did not all start in time",
			"check that they all fit at once and can reach each other (stint doctor --probe), or raise --start-timeout"},
	}[e.Status.Reason]
	return withRestartAdvice(job.Cause{Reason: e.Status.Reason, Message: known.message, Fix: known.fix}, e.Status), ok
}

const (
	idlePercent = 2
	// idleFor is longer than a pause for a checkpoint or an evaluation usually is.
	idleFor = 30 * time.Second
)

// IdleGPUs returns the devices that every recent sample shows as idle, and for
// how long that holds for all of them. A missing figure is not idleness.
func IdleGPUs(history []job.Usage) (ids []string, since time.Duration) {
	if len(history) == 0 {
		return nil, 0
	}
	latest := history[len(history)-1]
	for _, gpu := range latest.GPUs {
		var span time.Duration
		for _, sample := range slices.Backward(history) {
			if !slices.ContainsFunc(sample.GPUs, func(g job.GPUUsage) bool {
				return g.ID == gpu.ID && g.Percent != nil && *g.Percent <= idlePercent
			}) {
				break
			}
			span = latest.Time.Sub(sample.Time)
		}
		if span >= idleFor {
			ids = append(ids, gpu.ID)
			if since == 0 || span < since {
				since = span
			}
		}
	}
	return ids, since
}

var missingFile = sync.OnceValues(func() (message, word *regexp.Regexp) {
	return regexp.MustCompile(`(?i)no such file|not found|does not exist|doesn't exist|can't open|cannot open|could not find`),
		regexp.MustCompile(`'[^']+'|"[^"]+"|[\w./+@-]+`)
})

// leftOutFile looks for a file that the job missed and the user has, but ignores.
func leftOutFile(e Evidence) (job.Cause, bool) {
	if e.LeftOut == nil {
		return job.Cause{}, false
	}
	for _, line := range slices.Backward(append(slices.Clone(e.Lines), e.Status.Message)) {
		for _, name := range missedFiles(e, line) {
			rule, ok := e.LeftOut(name)
			if !ok {
				continue
			}
			fix := fmt.Sprintf("pass it with --input %s, or add the line !%[1]s to .stintignore", name)
			if strings.HasSuffix(name, "/bin/activate") {
				fix = "a virtual environment cannot be moved: list its packages in requirements.txt or a lock file, and --deps auto builds it as .venv"
			}
			message := fmt.Sprintf("%s is in your folder, but the ignore rule %s kept it out of the job", name, rule)
			return job.Cause{Reason: "IgnoredFile", Message: message, Fix: fix}, true
		}
	}
	return job.Cause{}, false
}

// missedFiles returns the paths that a line may be saying the job could not find.
func missedFiles(e Evidence, line string) (names []string) {
	for _, pattern := range moduleFiles(line, e.Status.Spec) {
		if found := e.Find(pattern); len(found) > 0 && strings.Contains(pattern, "/*.") {
			names = append(names, path.Dir(found[0]), found[0])
		} else {
			names = append(names, found...)
		}
	}
	if message, word := missingFile(); message.MatchString(line) {
		for _, text := range word.FindAllString(line, 64) {
			names = append(names, readings(strings.Trim(text, `'"`))...)
		}
	}
	return names
}

// readOnlyFolder looks for a write to a large ignored folder that failed. A container gets such a
// folder read-only, and an ordinary user's overlay cannot copy a file that has another owner or group.
func readOnlyFolder(e Evidence) (job.Cause, bool) {
	if e.Status.Code == nil {
		return job.Cause{}, false
	}
	_, word := missingFile()
	for _, line := range slices.Backward(e.Lines) {
		if !strings.Contains(line, "Read-only file system") && !strings.Contains(line, "Value too large for defined data type") {
			continue
		}
		for _, text := range word.FindAllString(line, 64) {
			for _, name := range e.Status.Code.Linked {
				if !strings.Contains("/"+strings.Trim(text, `'"`)+"/", "/"+name+"/") {
					continue
				}
				top, _, _ := strings.Cut(name, "/")
				return job.Cause{
					Reason:  "ReadOnlyFolder",
					Message: fmt.Sprintf("%s is too large to copy, so the job may only read the file that it tried to write there", top),
					Fix:     fmt.Sprintf("write somewhere else, or pass --input %s to let the job change the original", top),
				}, true
			}
		}
	}
	return job.Cause{}, false
}

// readings returns the relative paths that a word of an error message may stand for.
func readings(text string) []string {
	name := path.Clean(text)
	if !path.IsAbs(name) {
		if name == "." || strings.HasPrefix(name, "..") {
			return nil
		}
		return []string{name}
	}
	// The job's working directory is somewhere in an absolute path.
	var tails []string
	for rest := name[1:]; rest != ""; _, rest, _ = strings.Cut(rest, "/") {
		tails = append(tails, rest)
	}
	return tails
}
