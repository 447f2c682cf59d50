package isolate

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// MountCommand is the agent's subcommand that runs [MountAndWait].
const MountCommand = "__overlay"

// mounted is what [MountAndWait] prints when it has succeeded.
const mounted = "mounted\n"

// Overlays says which folders of the user's to lay under a job's.
type Overlays struct {
	// Each of Names is a folder of Source, and is mounted on its namesake in
	// WorkDir. That folder takes every file that is made or changed. One comes before those inside it.
	Source, WorkDir string
	Names           []string
	// Scratch is a folder for the kernel's own use, on the same file system as WorkDir.
	Scratch string
	// Agent and Nsenter are the paths of those programs.
	Agent, Nsenter string
}

// View is a mount namespace with the overlays in it. Outside it, their folders hold only what the job wrote.
type View struct {
	// Dir is a path of the working directory as it looks inside.
	Dir string
	// Enter is a command that runs its arguments inside.
	Enter []string
	// held keeps the namespace alive.
	held []*os.File
}

// Mount makes the view. It lasts until it is closed and its processes have ended.
func (o Overlays) Mount(ctx context.Context) (*View, error) {
	if o.Nsenter == "" {
		return nil, errors.New("nsenter, of util-linux, is not installed")
	}
	helper := exec.CommandContext(ctx, o.Agent, append([]string{MountCommand, o.Source, o.Scratch}, o.Names...)...)
	helper.Dir = o.WorkDir
	namespaces, err := inNewNamespaces(helper)
	if err != nil {
		return nil, err
	}
	input, err := helper.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := helper.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := helper.Start(); err != nil {
		return nil, fmt.Errorf("making a mount namespace: %w", err)
	}
	defer func() {
		_ = errors.Join(input.Close(), helper.Wait()) // its output has already reported any failure
	}()
	if answer, _ := bufio.NewReader(output).ReadString('\n'); answer != mounted {
		return nil, fmt.Errorf("mounting an overlay: %s", strings.TrimSpace(answer))
	}

	v := &View{Enter: []string{o.Nsenter, "--preserve-credentials"}}
	for flag, name := range namespaces {
		path, err := v.hold(helper.Process.Pid, "ns/"+name)
		if err != nil {
			return nil, errors.Join(err, v.Close())
		}
		v.Enter = append(v.Enter, flag+"="+path)
	}
	v.Dir, err = v.hold(helper.Process.Pid, "cwd")
	if err != nil {
		return nil, errors.Join(err, v.Close())
	}
	v.Enter = append(v.Enter, "--wd="+v.Dir, "--")
	return v, nil
}

// hold opens a file of another process's /proc folder, and returns a path for it that outlasts that process.
func (v *View) hold(pid int, name string) (string, error) {
	file, err := os.Open(filepath.Join("/proc", strconv.Itoa(pid), name))
	if err != nil {
		return "", err
	}
	v.held = append(v.held, file)
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()), nil
}

// Close lets go of the view.
func (v *View) Close() (err error) {
	for _, file := range v.held {
		err = errors.Join(err, file.Close())
	}
	return err
}

// MountAndWait is the helper of [Overlays.Mount]. Its arguments are the source, the
// scratch folder and the names. It prints one line, and ends when its input does.
func MountAndWait(_ context.Context, args []string) int {
	if len(args) < 2 {
		return 2
	}
	if err := mountOverlays(args[0], args[1], args[2:]); err != nil {
		fmt.Println(err)
		return 1
	}
	fmt.Print(mounted)
	_, _ = io.Copy(io.Discard, os.Stdin) // any end of the input will do
	return 0
}

// PrepareOverlay makes the folder name in workDir, on which source is to be mounted.
// It holds a copy of each link that would lead elsewhere when read from there.
func PrepareOverlay(ctx context.Context, source, workDir, name string) error {
	root, err := os.OpenRoot(workDir)
	if err != nil {
		return err
	}
	defer root.Close()
	// The folder above may have been given a copy of the link that this one stands in for.
	if info, err := root.Lstat(name); err == nil && !info.IsDir() {
		if err := root.Remove(name); err != nil {
			return err
		}
	}
	if err := root.MkdirAll(name, 0o777); err != nil {
		return err
	}
	return walkTop(ctx, source, func(path, below string, mode fs.FileMode) error {
		dest := filepath.Join(name, below)
		if !mode.IsDir() && mode != fs.ModeSymlink {
			return nil
		}
		if _, err := root.Lstat(dest); !errors.Is(err, fs.ErrNotExist) {
			return nil // the snapshot or an input is there
		}
		if mode.IsDir() {
			// The overlay cannot copy up a folder that belongs to another group, so without this no file could be added to it.
			return root.Mkdir(dest, 0o777)
		}
		target, err := os.Readlink(path)
		if err != nil || retarget(path, below, target) == target {
			return unlessUnusable(err)
		}
		return root.Symlink(retarget(path, below, target), dest)
	})
}
