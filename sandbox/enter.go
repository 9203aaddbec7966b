//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"lab/internal/hint"
	"lab/internal/home"
)

const (
	stageVariable  = "LAB_STAGE"
	statusVariable = "LAB_STATUS_FILE"
	nohupVariable  = "LAB_NOHUP" // RootlessKit would make its child hear SIGHUP again
	// runDir is a private tmpfs. containerd's shims and runc write below this
	// path whatever they are told, so the rest of our state joins them.
	runDir = "/run/containerd"
)

var entered bool

// Enter runs the program again, from its start, in private mount and PID
// namespaces, and returns only there. For an ordinary user, RootlessKit adds a
// user namespace. When the program ends, even by SIGKILL, the kernel ends every
// process and mount that it made.
//
// Call it before reading input or writing anything. If the namespaces cannot be
// made, Enter prints why and exits with status 1.
func Enter() {
	if entered {
		return
	}
	if os.Getenv(nohupVariable) != "" {
		signal.Ignore(syscall.SIGHUP)
	}
	stage := os.Getenv(stageVariable)
	var status int
	var err error
	switch {
	case stage == "inside":
		entered = true
		_ = os.Unsetenv(stageVariable)                          // fails only for a malformed name
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a reader that goes away, such as tee at Ctrl-C, must not cut the work short
		syscall.Umask(0o022)                                    // jails' users must be able to read what we give them
		return
	case stage == "init":
		status, err = beInit()
	case os.Geteuid() != 0:
		status, err = underRootlessKit()
	default:
		vacateCgroup()
		cmd := again("init")
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNS | syscall.CLONE_NEWPID
		status, err = supervise(cmd)
		err = hint.With(err, "jails need mount and PID namespaces; in a container, run lab with --privileged")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		if next := hint.Of(err); next != "" {
			fmt.Fprintln(os.Stderr, "hint:", next)
		}
		status = hint.StatusBroken
	}
	os.Exit(status)
}

func again(stage string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), stageVariable+"="+stage),
		SysProcAttr: &syscall.SysProcAttr{},
	}
}

func underRootlessKit() (int, error) {
	if err := firstProblem(rootlessChecks()); err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	held, err := newLease(nil)
	if err != nil {
		return 0, err
	}
	args := append(delegation(), "rootlesskit", "--state-dir="+filepath.Join(held.dir, "rootlesskit"), "--copy-up=/run", self)
	cmd := exec.Command(args[0], append(args[1:], os.Args[1:]...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	// RootlessKit prints any status but 0 as an error of its own, so the status
	// comes back in a file.
	statusFile := filepath.Join(held.dir, "status")
	cmd.Env = append(os.Environ(), statusVariable+"="+statusFile)
	if signal.Ignored(syscall.SIGHUP) {
		cmd.Env = append(cmd.Env, nohupVariable+"=1")
	}
	status, err := supervise(cmd)
	if data, readErr := os.ReadFile(statusFile); readErr == nil && len(data) == 1 {
		status = int(data[0])
	}
	return status, errors.Join(err, held.release())
}

// beInit is process 1 of the new namespaces.
func beInit() (int, error) {
	if home.Rootless() {
		// RootlessKit's copy of /run links to the host's folder, which is not ours to enter.
		if _, err := os.Readlink(runDir); err == nil {
			_ = os.Remove(runDir) // if it stays, the mount below says so
		}
	}
	err := errors.Join(
		syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_SLAVE, ""),
		syscall.Mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, ""),
		os.MkdirAll(runDir, 0o711),
		syscall.Mount("tmpfs", runDir, "tmpfs", 0, "mode=711"),
	)
	if err != nil {
		return 0, fmt.Errorf("setting up lab's private mounts: %w", err)
	}
	statusFile := os.Getenv(statusVariable)
	_ = os.Unsetenv(statusVariable)
	status, err := supervise(again("inside"))
	if err != nil || statusFile == "" {
		return status, err
	}
	return 0, os.WriteFile(statusFile, []byte{byte(status)}, 0o600)
}

// supervise runs cmd, which dies with us, and passes signals on to it. It reaps
// all other children too, as process 1 must.
func supervise(cmd *exec.Cmd) (int, error) {
	runtime.LockOSThread() // the death signal is tied to the thread that forks
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("making lab's private namespaces: %w", err)
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // it may have just ended
		}
	}()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return 0, err
		case pid == cmd.Process.Pid && status.Signaled():
			return 128 + int(status.Signal()), nil
		case pid == cmd.Process.Pid:
			return status.ExitStatus(), nil
		}
	}
}
