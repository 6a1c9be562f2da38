package host

import (
	"context"
	"time"
)

// sameMachine begins every script that changes a host: an address can pass to another machine
// between one connection and the next.
const sameMachine = `set -e
if [ -n "$1" ] && [ "$(cat /etc/machine-id)" != "$1" ]; then echo "this is not the machine that was confirmed" >&2; exit 1; fi
shift
`

// Verified is a host whose identity has been established.
type Verified struct {
	*Host
	// MachineID is its /etc/machine-id.
	MachineID string
}

// Change runs a command under the host's lock and under set -e, if the host is still the same machine.
func (k Verified) Change(ctx context.Context, c Command) ([]byte, error) {
	c.Script, c.Args, c.Lock = sameMachine+c.Script, append([]string{k.MachineID}, c.Args...), true
	return k.Run(ctx, c)
}

// BackupDir is the folder on a host that takes what is set aside at that time.
func BackupDir(now time.Time) string {
	return "/var/lib/kubectl-cp/aside-" + now.UTC().Format("20060102T150405Z")
}
