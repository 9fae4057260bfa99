//go:build unix

package process

import (
	"errors"
	"syscall"
)

const freeze, thaw = syscall.SIGSTOP, syscall.SIGCONT

func ownGroup(asNobody bool) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setpgid: true}
	if asNobody {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attributes
}

func signalGroup(pid int, signal syscall.Signal) error { return syscall.Kill(-pid, signal) }

// awaitStop waits until a signal has stopped every thread of a child.
func awaitStop(pid int) error {
	for {
		if _, err := syscall.Wait4(pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
