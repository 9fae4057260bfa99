package process

import (
	"errors"
	"syscall"
)

// These only let the package compile: Start goes no further on Windows.

const freeze, thaw syscall.Signal = 0, 0

func ownGroup(bool) *syscall.SysProcAttr { return nil }

func signalGroup(int, syscall.Signal) error { return errors.ErrUnsupported }

func awaitStop(int) error { return errors.ErrUnsupported }
