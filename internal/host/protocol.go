package host

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

// A command reaches its host in these steps, each of which waits for the one before:
//
//	we start:    [sudo] /bin/sh -c BOOTSTRAP
//	sudo prints: PROMPT (perhaps)             we send the password
//	sh prints:   READY, on both outputs       we send READY and the script
//	sh prints:   READY, once it has the lock  we send a line (only with Lock)
//	                                          we send the command's stdin
//
// So the login shell sees only constant text, what it prints falls before
// READY, and no value of ours is in the argument list of sudo or sh.
const (
	ready      = "kubectl-cp-ready-5f1c9e"
	sudoPrompt = "kubectl-cp-password-5f1c9e"

	// bootstrap has no newline, backslash, single quote or exclamation mark,
	// which csh and fish would read differently. It skips input up to READY, in
	// case sudo left a password unread. A script that was cut short lacks its newline,
	// so read fails and none of it runs.
	bootstrap = `/bin/sh -c 'LC_ALL=C; echo ` + ready + ` >&2; echo ` + ready + `; kcp_line=; ` +
		`until [ "$kcp_line" = ` + ready + ` ]; do read -r kcp_line || exit 1; done; ` +
		`IFS= read -r kcp_line && eval "$kcp_line"'`

	asRoot           = "exec " + bootstrap
	sudoUnattended   = "exec sudo -n -H -- " + bootstrap
	sudoWithPassword = "exec sudo -S -H -p " + sudoPrompt + " -- " + bootstrap

	environment = `export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin; ` +
		`umask 022; cd /`

	// underLock lets the script finish whatever becomes of us.
	//
	// Ignoring SIGPIPE is not enough: writes would still fail, which ends a
	// script under set -e and any Go program. So the output goes through relays
	// that discard it once we are gone. The status comes back on descriptor 4.
	// The script runs without descriptor 9, so a daemon cannot keep the lock.
	// The second READY keeps a script from starting after we have stopped waiting.
	underLock = `trap '' HUP PIPE INT
kcp_relay() { cat 2>/dev/null || cat >/dev/null; }
kcp_locked() (
	exec 3>&- 4>&- 5>&-
	[ -d "${kcp_lock%/*}/" ] || mkdir -p "${kcp_lock%/*}" || exit
	[ -e "$kcp_lock" ] || (umask 077; : >>"$kcp_lock") || exit
	exec 9<"$kcp_lock"
	flock -w "$kcp_wait" 9 || {
		[ $? = 1 ] && echo "another command still holds $kcp_lock after ${kcp_wait}s" >&2
		exit 1
	}
	echo ` + ready + `
	read -r kcp_line || exit
	(exec 9<&-; trap - PIPE; eval "$kcp_script")
	exit $?
)
exec 3>&1
kcp_status=$({ { { kcp_locked "$@" 2>&5; echo $? >&4; } | kcp_relay >&3; } 5>&1 | kcp_relay >&2; } 4>&1)
exit "${kcp_status:-1}"`
)

// repliesFor returns what we send after each READY. The first reply holds c, as the one line that bootstrap evaluates.
func repliesFor(c Command, opts Options) ([]string, error) {
	var line strings.Builder
	line.WriteString(environment + `; kcp_nl=$(printf '\n.'); kcp_nl=${kcp_nl%.}; set --`)
	for _, arg := range c.Args {
		line.WriteString(" " + quote(arg))
	}
	line.WriteString("; kcp_script=" + quote(c.Script))
	if strings.ContainsRune(line.String(), 0) {
		return nil, errors.New("a shell argument cannot hold a NUL byte")
	}
	if !c.Lock {
		return []string{ready + "\n" + line.String() + `; eval "$kcp_script"` + "\n"}, nil
	}
	wait := math.Ceil(opts.LockWait.Seconds())
	fmt.Fprintf(&line, "; kcp_lock=%s; kcp_wait=%.0f; eval %s", quote(opts.LockFile), wait, quote(underLock))
	return []string{ready + "\n" + line.String() + "\n", "\n"}, nil
}

// quote makes value one shell word on one line.
func quote(value string) string {
	return "'" + strings.NewReplacer("'", `'\''`, "\n", `'"$kcp_nl"'`).Replace(value) + "'"
}
