// Package ports reserves loopback ports for servers that bind them later, or that stop and bind them again.
//
// A port that the kernel chose is no good for that: once it is closed, any outgoing connection may get it.
package ports

import (
	"errors"
	"fmt"
	"net"
	"sync"
)

// Linux, macOS and Windows all give outgoing connections ports from 32768 up.
const (
	first     = 20000
	end       = 32000
	blockSize = 100
)

// reserved is what this process has. It keeps other processes out of a block by listening on the block's first port.
var reserved struct { //nolint:gochecknoglobals // Ports belong to the process.
	sync.Mutex
	blocks []net.Listener
	unused []int
}

// Reserve returns a free port that no other caller gets, in any process, while this process lives.
func Reserve() (int, error) {
	reserved.Lock()
	defer reserved.Unlock()
	for {
		if len(reserved.unused) == 0 && !claimBlock() {
			return 0, errors.New("no loopback port is free")
		}
		port := reserved.unused[0]
		reserved.unused = reserved.unused[1:]
		listener, err := listen(port)
		if err == nil {
			return port, listener.Close()
		}
	}
}

func claimBlock() bool {
	for block := first; block < end; block += blockSize {
		listener, err := listen(block)
		if err != nil {
			continue
		}
		reserved.blocks = append(reserved.blocks, listener)
		for port := block + 1; port < block+blockSize; port++ {
			reserved.unused = append(reserved.unused, port)
		}
		return true
	}
	return false
}

func listen(port int) (net.Listener, error) { return net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)) }
