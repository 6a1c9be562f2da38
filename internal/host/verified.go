package host

import "context"

// checkMachineID begins every script that changes a host,
// because an address can pass to another machine between one connection and the next.
const checkMachineID = `set -e
if [ -n "$1" ] && [ "$(cat /etc/machine-id)" != "$1" ]; then
	echo "this is not the machine that was confirmed" >&2
	exit 1
fi
shift
`

// Verified is a host whose identity has been established.
type Verified struct {
	*Host
	// MachineID is its /etc/machine-id.
	MachineID string
}

// Change runs a command under the host's lock and under set -e, if the host is still the same machine.
func (v Verified) Change(ctx context.Context, c Command) ([]byte, error) {
	c.Script = checkMachineID + c.Script
	c.Args = append([]string{v.MachineID}, c.Args...)
	c.Lock = true
	return v.Run(ctx, c)
}
