package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// This file decides what to ask nvidia-smi, and what its failures mean.

const (
	// Every driver knows the fields of listQuery. A name is last in its query, since it may hold a comma.
	listQuery     = "--query-gpu=index,uuid,name"
	stateQuery    = "--query-gpu=index,pstate,compute_mode,mig.mode.current,utilization.gpu,memory.used,memory.total,display_active"
	programsQuery = "--query-compute-apps=gpu_uuid,pid,used_memory,process_name"
)

// Exit codes, from RETURN VALUE in nvidia-smi(1).
const (
	exitNotSupported = 3
	exitNoPermission = 4
	exitNotFound     = 6
	exitNotLoaded    = 9
	exitNoLibrary    = 12
	// With a corrupted infoROM, a GPU still computes and nvidia-smi still answers.
	exitInfoROM = 14
)

// toolError is a failure that a driver's tool has reported.
type toolError struct {
	program string
	reply
}

func (e *toolError) Error() string {
	line, _, _ := strings.Cut(strings.TrimSpace(e.Output), "\n")
	return fmt.Sprintf("%s failed: %s", e.program, cmp.Or(strings.TrimSpace(line), "exit code "+strconv.Itoa(e.Code)))
}

// isAbsent reports whether an error may only mean that nvidia-smi is installed on a machine with no NVIDIA card.
func isAbsent(err error) bool {
	failure, ok := errors.AsType[*toolError](err)
	return ok && slices.Contains([]int{exitNotFound, exitNotLoaded, exitNoLibrary}, failure.Code)
}

// Fix says what to do about an error from a survey.
func Fix(err error) string {
	failure, ok := errors.AsType[*toolError](err)
	switch {
	case errors.Is(err, ErrNoDriver):
		return "install NVIDIA's driver or AMD's"
	case errors.Is(err, ErrHangs):
		return "look for a fault of a GPU in the kernel's log, and restart the machine; if nvidia-smi is only slow, start nvidia-persistenced"
	case ok && failure.program == rocmInfo:
		return "install AMD's driver, and restart the machine"
	case ok && strings.Contains(failure.Output, "version mismatch"):
		return "restart the machine, so that it loads the driver that was installed last"
	case ok && Fault(failure.Output) != "":
		return "restart the machine, and look for the GPU's Xid in the kernel's log"
	case ok && failure.Code == exitNoPermission:
		return "make the /dev/nvidia files readable and writable by you"
	case ok && failure.Code == exitNotFound:
		return "see whether `lspci` lists the card, and what the kernel's log says of it"
	}
	return "reinstall the NVIDIA driver, or restart the machine if it was just upgraded"
}

// smi is one survey's use of nvidia-smi.
type smi struct {
	program string
	Survey
	// unreachable holds nvidia-smi's names for the GPUs that it could not list.
	unreachable map[string]bool
}

// pending returns the answer to a call that has been started.
type pending func() (reply, error)

// start lets calls overlap, since each may take seconds to load a driver that is not kept loaded.
func (s *smi) start(ctx context.Context, args ...string) pending {
	answer := sync.OnceValues(func() (reply, error) { return run(ctx, nil, s.program, args...) })
	go answer() //nolint:errcheck // the caller gets the same result
	return answer
}

func surveyNVIDIA(ctx context.Context, program string, depth Depth) (*Survey, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &smi{program: program, unreachable: map[string]bool{}}
	states := s.start(ctx, stateQuery, CSV)
	var programs pending
	if depth == WithPrograms {
		programs = s.start(ctx, programsQuery, CSV)
	}
	if err := s.list(ctx); err != nil {
		return nil, err
	}
	s.forEach(ctx, stateQuery, states, s.readState)
	if programs != nil {
		s.forEach(ctx, programsQuery, programs, s.readPrograms)
	}
	if slices.ContainsFunc(s.Devices, func(d Device) bool { return d.Split }) {
		if err := s.addInstances(ctx); err != nil {
			return nil, err
		}
	}
	return &s.Survey, nil
}

func (s *smi) list(ctx context.Context) error {
	answer, err := run(ctx, nil, s.program, listQuery, CSV)
	if err != nil {
		return err
	}
	devices := parseDevices(answer.Output)
	output := answer.Output
	// Older drivers give up a query at a GPU that they cannot reach, and do not say its index.
	gaveUp := addressComplaint(output) != ""
	if gaveUp {
		each, complaints, err := s.listEach(ctx)
		if err != nil {
			return err
		}
		output += "\n" + complaints
		if len(each) >= len(devices) {
			devices = each
		}
	}
	// The -L of some goes on to the rest.
	if gaveUp && len(devices) == 0 || !gaveUp && len(devices) > 0 && devices[len(devices)-1].Problem != "" {
		tree, _ := run(ctx, nil, s.program, "-L") // the first answer stands if this one says less
		if gpus, _ := parseTree(tree.Output); len(gpus) >= len(devices) {
			devices = gpus
			output += "\n" + tree.Output
		}
	}
	if len(devices) == 0 && (answer.Code != 0 || gaveUp) {
		return &toolError{SMI, answer}
	}
	for _, d := range devices {
		s.add(d, Use{})
	}
	for line := range strings.Lines(output) {
		if name := Unreachable(line); name != "" {
			s.unreachable[name] = true
		} else if warning, ok := strings.CutPrefix(strings.TrimSpace(line), "WARNING: "); ok && !slices.Contains(s.Warnings, warning) {
			s.Warnings = append(s.Warnings, warning)
		}
	}
	return nil
}

// listEach asks for one index after another until there are no more. It also returns the complaints that it got.
func (s *smi) listEach(ctx context.Context) (devices []Device, complaints string, _ error) {
	const atOnce = 4
	var answers []pending
	// blamed holds the indexes that were answered with each address, and lines the complaint for each index.
	blamed, lines := map[string][]int{}, map[int]string{}
	for index := range MaxDevices {
		for len(answers) < min(index+atOnce, MaxDevices) {
			answers = append(answers, s.start(ctx, listQuery, CSV, "--id="+strconv.Itoa(len(answers))))
		}
		answer, err := answers[index]()
		if err != nil {
			return nil, "", err
		}
		if own := parseDevices(answer.Output); index < len(own) {
			devices = place(devices, index, own[index])
			continue
		}
		line := addressComplaint(answer.Output)
		address := Unreachable(line)
		if line == "" || len(blamed[address]) == atOnce {
			break
		}
		blamed[address] = append(blamed[address], index)
		lines[index] = line
		complaints += line + "\n"
	}
	for _, indexes := range blamed {
		// An address that is the answer for several indexes tells nothing of any.
		if index := indexes[0]; len(indexes) == 1 {
			devices = place(devices, index, unreachable(index, lines[index]))
		}
	}
	return devices, complaints, nil
}

// forEach gives read the answer for each GPU that works. One bad GPU can fail a query for all, so each is then asked by itself.
func (s *smi) forEach(ctx context.Context, query string, forAll pending, read func(index int, answer reply, err error)) {
	all, allErr := forAll()
	answers := map[int]pending{}
	for index, d := range s.Devices {
		switch {
		case d.Problem != "":
		case allErr != nil || all.succeeded():
			answers[index] = forAll
		default:
			answers[index] = s.start(ctx, query, CSV, "--id="+strconv.Itoa(index))
		}
	}
	for index, own := range answers {
		answer, err := own()
		if err == nil && !answer.succeeded() && !s.blamesOthers(answer) {
			err = &toolError{SMI, answer}
		}
		read(index, answer, err)
	}
}

func (a reply) succeeded() bool { return a.Code == 0 || a.Code == exitInfoROM }

// blamesOthers reports whether an answer complains only of GPUs that are known to be unreachable.
func (s *smi) blamesOthers(answer reply) (found bool) {
	for line := range strings.Lines(answer.Output) {
		if name := Unreachable(line); name != "" && !s.unreachable[name] {
			return false
		} else if name != "" {
			found = true
		}
	}
	return found
}

// readState passes over a failure, since a GPU can be used without these figures.
func (s *smi) readState(index int, answer reply, _ error) {
	for _, row := range Rows(answer.Output, 8) {
		if row[0] != strconv.Itoa(index) {
			continue
		}
		d := &s.Devices[index]
		d.Split = row[3] == "Enabled"
		s.Uses[index] = Use{
			Exclusive: strings.HasPrefix(row[2], "Exclusive"), Percent: Figure(row[4]),
			MemoryBytes: Mebibytes(row[5]), MemoryTotal: Mebibytes(row[6]), Display: row[7] == "Enabled",
		}
		if fault := Fault(strings.Join(row, ",")); fault != "" {
			d.Problem = fault
			d.Fix = broken(index, fault).Fix
		} else if row[2] == "Prohibited" {
			d.Problem = "its compute mode is Prohibited"
			d.Fix = fmt.Sprintf("if it is meant for jobs, run `sudo nvidia-smi --id=%d --compute-mode=DEFAULT`", index)
		}
	}
}

func (s *smi) readPrograms(index int, answer reply, err error) {
	// WSL's driver may lack this query. To wait for an answer would be to wait for ever.
	if answer.Code == exitNotSupported || strings.HasPrefix(answer.Output, "[Not Supported]") {
		s.Blind = true
		return
	}
	s.Uses[index].Programs = parsePrograms(answer.Output, s.Devices[index].UUID)
	s.Uses[index].Err = err
}

func (s *smi) addInstances(ctx context.Context) error {
	tree, err := run(ctx, nil, s.program, "-L")
	if err != nil {
		return err
	}
	_, instances := parseTree(tree.Output)
	gpus := len(s.Devices)
	for index := range gpus {
		if d := s.Devices[index]; !d.Split || d.Problem != "" {
			continue
		}
		before := len(s.Devices)
		for _, instance := range instances {
			if instance.Parent == index {
				s.add(instance, Use{})
			}
		}
		if len(s.Devices) == before {
			s.Devices[index].Problem = "it is in MIG mode, and has no instance"
			s.Devices[index].Fix = fmt.Sprintf("create some with `sudo nvidia-smi mig -cgi PROFILE -C`, or run `sudo nvidia-smi --id=%d -mig 0`", index)
		}
	}
	return nil
}
