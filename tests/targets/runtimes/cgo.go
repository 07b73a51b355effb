// Holds a malloc block from Go's heap alone, while a goroutine runs on a stack in that heap.
package main

// #include "tests/targets/runtimes/blocks.c"
import "C"

import (
	"bytes"
	"unsafe"
)

var (
	ballast = bytes.Repeat([]byte{1}, 32<<20)
	holder  = new(unsafe.Pointer)
)

func main() {
	C.hold_at(holder)
	go func() {
		for {
		}
	}()
	C.serve()
}
