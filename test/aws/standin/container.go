//go:build e2e && linux

package standin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// enter makes the container's file system, in its own mount namespace, and then becomes its process 1.
const enter = `node=$1; hostname "$2"; shift 2
mount -t proc proc /proc
mount -t tmpfs tmpfs /opt; mkdir /opt/ml; mount --bind "$node/ml" /opt/ml
mount --bind "$node/hosts" /etc/hosts
mount --bind "$node/tmp" /tmp
cd /; exec "$@"`

// inNetwork runs a container for each node, in a network of the job's own that
// reaches nothing but this Service, and returns when all have ended.
func (t *training) inNetwork(kill context.Context, nodes []*node, exited func(n *node, code int)) error {
	result := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with the goroutine and takes its namespace along.
		runtime.LockOSThread()
		listener, err := newNetwork(strings.TrimPrefix(t.URL, "http://"))
		if err != nil {
			result <- fmt.Errorf("the stand-in needs root for its namespaces: %w", err)
			return
		}
		server := &http.Server{Handler: http.HandlerFunc(t.serveContainer)}
		go func() { _ = server.Serve(listener) }()
		var running sync.WaitGroup
		for _, n := range nodes {
			wait, startErr := t.start(kill, n)
			if err = errors.Join(err, startErr); startErr == nil {
				running.Go(func() { exited(n, wait()) })
			}
		}
		running.Wait()
		result <- errors.Join(err, server.Close())
	}()
	return <-result
}

func newNetwork(address string) (net.Listener, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return nil, err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback); err != nil {
		return nil, err
	}
	return net.Listen("tcp", address)
}

// serveContainer also hands out the role's keys, which a container has in no other way.
func (t *training) serveContainer(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/credentials" {
		t.ServeHTTP(w, r)
	} else if r.Header.Get("Authorization") != t.name {
		w.WriteHeader(http.StatusUnauthorized)
	} else {
		_ = json.NewEncoder(w).Encode(object{
			"AccessKeyId": t.options.AccessKey, "SecretAccessKey": t.options.SecretKey, "Expiration": time.Now().Add(time.Hour).UTC(),
		})
	}
}

func (t *training) start(kill context.Context, n *node) (wait func() (code int), err error) {
	a := t.AlgorithmSpecification
	argv := append(append([]string{"-ec", enter, "container", n.dir, n.host}, a.ContainerEntrypoint...), a.ContainerArguments...)
	if len(a.ContainerEntrypoint)+len(a.ContainerArguments) == 0 {
		argv = append(argv, "train")
	}
	cmd := exec.CommandContext(kill, "/bin/sh", argv...)
	cmd.Env = []string{
		"PATH=" + t.options.Images[a.TrainingImage], "HOME=/tmp", "AWS_REGION=" + Region, "AWS_EC2_METADATA_DISABLED=true",
		"TRAINING_JOB_NAME=" + t.name, "TRAINING_JOB_ARN=" + arn("sagemaker", "training-job", t.name),
		"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + t.URL + "/credentials", "AWS_CONTAINER_AUTHORIZATION_TOKEN=" + t.name,
	}
	for name, value := range t.Environment {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS, Unshareflags: syscall.CLONE_NEWNS,
	}
	output, sink, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer sink.Close()
	cmd.Stdout = sink
	cmd.Stderr = sink
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, output.Close())
	}
	return func() int {
		defer output.Close()
		ended := make(chan struct{})
		defer close(ended)
		defer context.AfterFunc(t.stopping, func() {
			_ = cmd.Process.Signal(syscall.SIGTERM)
			select {
			case <-ended:
			case <-time.After(stopGrace):
				_ = cmd.Process.Kill()
			}
		})()
		t.collect(fmt.Sprintf("%s/%s-%d", t.name, n.host, time.Now().Unix()), output)
		_ = cmd.Wait()
		if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
			return 128 + int(status.Signal())
		}
		return cmd.ProcessState.ExitCode()
	}, nil
}
