package isolate

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// inNewNamespaces has a command start where it may mount. It returns nsenter's flag for each namespace, with its name in /proc.
func inNewNamespaces(cmd *exec.Cmd) (map[string]string, error) {
	if mayMount() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS}
		return map[string]string{"--mount": "mnt"}, nil
	}
	// The user keeps their own ID there, so the job has no more rights than outside.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWNS | unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_CHOWN},
	}
	return map[string]string{"--mount": "mnt", "--user": "user"}, nil
}

func mayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// mountOverlays lays each named folder of source under its namesake in the current folder.
func mountOverlays(source, scratch string, names []string) error {
	// The machine's later mounts reach the job, and the job's do not reach the machine.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("this user may not mount: %w", err)
	}
	// All are opened first, since a mount hides the folders inside it.
	options := make([]string, len(names))
	for i, name := range names {
		var err error
		options[i], err = openLayers(filepath.Join(source, name), name, filepath.Join(scratch, ".work-"+strconv.Itoa(i)))
		if err != nil {
			return err
		}
	}
	for i, name := range names {
		if err := unix.Mount("overlay", name, "overlay", 0, options[i]); err != nil {
			return fmt.Errorf("the kernel refused it for the file system of %s: %w", name, err)
		}
	}
	return nil
}

// openLayers returns the options of an overlay. They name folders by
// descriptor, since a comma or colon in a path would be read as a separator.
func openLayers(lower, upper, work string) (string, error) {
	if err := errors.Join(checkNoMountBelow(lower), os.MkdirAll(upper, 0o777), os.MkdirAll(work, 0o700)); err != nil {
		return "", err
	}
	// With metacopy, a file whose mode was changed would be empty in the results.
	options := "index=off,metacopy=off"
	if inUserNamespace() {
		options += ",userxattr"
	}
	for option, dir := range map[string]string{"lowerdir": lower, "upperdir": upper, "workdir": work} {
		fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return "", fmt.Errorf("%s: %w", dir, err)
		}
		options += fmt.Sprintf(",%s=/proc/self/fd/%d", option, fd)
	}
	return options, nil
}

func inUserNamespace() bool {
	const everyID = "4294967295"
	ids, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !strings.Contains(string(ids), everyID)
}

// checkNoMountBelow refuses a folder of which an overlay would hide a part.
func checkNoMountBelow(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	mounts, err := os.ReadFile("/proc/self/mounts")
	if err != nil {
		return err
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Split(line, " "); len(fields) > 1 && strings.HasPrefix(unescape.Replace(fields[1]), dir+"/") {
			return fmt.Errorf("it would hide the file system that is mounted at %s", fields[1])
		}
	}
	return nil
}
