package stacks

import "golang.org/x/sys/unix"

var architectureCalls = map[int]string{unix.SYS_FSTATAT: "stat"}
