// Has no malloc at all.
package main

import (
	"bytes"
	"os"
	"syscall"
)

const setPtracer, anyPtracer = 0x59616d61, ^uintptr(0)

var ballast = bytes.Repeat([]byte{1}, 32<<20)

func main() {
	syscall.Syscall(syscall.SYS_PRCTL, setPtracer, anyPtracer, 0)
	os.Stdout.WriteString("ready\n")
	os.Stdin.Read(ballast)
}
