// Package programs brings a new release's programs onto a host, from its package manager or from a directory on this
// machine. They wait in a directory of the upgrade's until it is the host's turn.
package programs

import (
	"context"
	_ "embed" // For the script.
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed packages.sh
var packagesScript string

// UpgradeDir holds a directory for the latest upgrade on each host.
const UpgradeDir = "/var/lib/kubectl-cp/upgrade"

const (
	// beginScript deletes what earlier upgrades have left.
	beginScript = `(umask 077 && mkdir -p "$1/bin")
find "${1%/*}" -mindepth 1 -maxdepth 1 ! -name "${1##*/}" -exec rm -rf {} +
uname -m`

	// A lost connection looks like the end of the input, hence the length check.
	uploadScript = `cat >"$1.part"
[ "$(wc -c <"$1.part")" -eq "$2" ] || { echo "$1 has not arrived whole" >&2; exit 1; }
chmod 755 "$1.part"
mv -f "$1.part" "$1"`

	versionScript = `case ${1##*/} in
kubeadm) "$1" version -o short ;;
kubectl) "$1" version --client ;;
etcdctl | etcdutl) "$1" version ;;
*) "$1" --version ;;
esac`

	// replaceScript follows links, and renames, so that a program that runs is not written to. The first attempt keeps
	// the old program. etcd's unit may name one that is not on the PATH.
	replaceScript = `from=$1 keep=$2
shift 2
for name; do
	[ -f "$from/$name" ] || continue
	target=$(command -v "$name") || target=
	unit=$(systemctl show "$name.service" -p ExecStart --value 2>/dev/null | sed -n 's/.*path=\([^ ]*\) .*/\1/p')
	if [ "${unit##*/}" = "$name" ]; then target=$unit; fi
	[ -n "$target" ] || continue
	target=$(readlink -f "$target")
	if [ -n "$keep" ] && [ ! -f "$keep/$name" ]; then
		mkdir -p "$keep"
		ln "$target" "$keep/$name" 2>/dev/null || { cp -p "$target" "$keep/.new" && mv "$keep/.new" "$keep/$name"; }
	fi
	install -m 755 "$from/$name" "$target.kubectl-cp"
	sync "$target.kubectl-cp"
	mv -f "$target.kubectl-cp" "$target"
done`

	restartScript = `unit=$1.service
systemctl daemon-reload
systemctl reset-failed "$unit" 2>/dev/null || true
if systemctl restart "$unit" 2>/dev/null; then
	first=$(systemctl show "$unit" -p MainPID --value)
	sleep 2
	if [ "$first" != 0 ] && [ "$(systemctl show "$unit" -p MainPID --value)" = "$first" ]; then exit 0; fi
fi
echo "$1 does not stay up:" >&2
journalctl --quiet --no-pager -o cat -n 200 -u "$unit" | grep -iE 'error|fatal|panic|unknown|not defined' |
	tail -n 2 | cut -c1-400 >&2
exit 1`

	endScript = `rm -rf "$1/bin" "$1/old-bin" "$1/rpm" "$1/new" "$1/patches" "$1/upgrade.yaml" "$1/last.log"`
)

// Set is programs that are released together.
type Set struct {
	// Required must be in a directory of programs. Optional are taken if they are, and the host has them too.
	Required, Optional []string
}

// Kubernetes returns the programs of a node.
func Kubernetes() Set {
	return Set{Required: []string{"kubeadm", "kubelet"}, Optional: []string{"kubectl"}}
}

// Etcd returns the programs of an external member.
func Etcd() Set { return Set{Required: []string{"etcd"}, Optional: []string{"etcdctl", "etcdutl"}} }

func (s Set) all() []string { return slices.Concat(s.Required, s.Optional) }

// Stage is one host's directory for an upgrade.
type Stage struct {
	Host host.Verified
	// Dir lies in [UpgradeDir].
	Dir string
}

// Begin makes the directory, and returns the host's architecture as uname names it.
func (s Stage) Begin(ctx context.Context) (string, error) {
	out, err := s.Host.Change(ctx, host.Command{Script: beginScript, Args: []string{s.Dir}})
	return strings.TrimSpace(string(out)), err
}

// FetchPackages points the package manager at the version's repository, and downloads its packages.
func (s Stage) FetchPackages(ctx context.Context, version string) error {
	if _, err := s.Begin(ctx); err != nil {
		return err
	}
	_, err := s.Host.Change(ctx, host.Command{Script: packagesScript, Args: []string{"fetch", s.Dir, version}})
	for _, name := range Kubernetes().Required {
		if err == nil {
			err = s.verify(ctx, name, version)
		}
	}
	return err
}

// InstallPackages installs what [Stage.FetchPackages] has downloaded, and holds the packages again.
func (s Stage) InstallPackages(ctx context.Context, version string) error {
	_, err := s.Host.Change(ctx, host.Command{Script: packagesScript, Args: []string{"install", s.Dir, version}})
	return err
}

// Upload copies programs from a directory on this machine, and runs each to see that it is of the version.
func (s Stage) Upload(ctx context.Context, from Directory, set Set, version string) error {
	architecture, err := s.Begin(ctx)
	if err != nil {
		return err
	}
	for _, name := range set.all() {
		file, err := from.find(name, architecture)
		optional := slices.Contains(set.Optional, name)
		switch {
		case optional && (errors.Is(err, os.ErrNotExist) || !s.has(ctx, name)):
			continue
		case err != nil:
			return &UnfitError{err}
		case s.verify(ctx, name, version) == nil: // An earlier run has sent it.
			continue
		}
		if err := s.upload(ctx, file, name); err != nil {
			return err
		}
		if err := s.verify(ctx, name, version); err != nil {
			return err
		}
	}
	return nil
}

func (s Stage) has(ctx context.Context, name string) bool {
	_, err := s.Host.Run(ctx, host.Command{Script: `command -v "$1"`, Args: []string{name}})
	return !errors.As(err, new(*host.ExitError))
}

func (s Stage) upload(ctx context.Context, from, name string) error {
	file, err := os.Open(from)
	if err != nil {
		return &UnfitError{err}
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return &UnfitError{err}
	}
	args := []string{s.Dir + "/bin/" + name, strconv.FormatInt(info.Size(), 10)}
	_, err = s.Host.Change(ctx, host.Command{Script: uploadScript, Args: args, Stdin: file})
	return err
}

// UnfitError is a program that is missing, or is not the one that was asked for. Trying again does not help.
type UnfitError struct{ error }

var versionPattern = regexp.MustCompile(`[0-9]+\.[0-9]+\.[0-9]+\S*`)

func (s Stage) verify(ctx context.Context, name, version string) error {
	out, err := s.Host.Run(ctx, host.Command{Script: versionScript, Args: []string{s.Dir + "/bin/" + name}})
	if err != nil {
		return fmt.Errorf("run the new %s: %w", name, err)
	}
	found := versionPattern.FindString(string(out))
	if found != strings.TrimPrefix(version, "v") {
		return &UnfitError{fmt.Errorf("%s: the new %s is of version %q, not %s", s.Host.Name(), name, found, version)}
	}
	return nil
}

// Replace puts the uploaded programs in place of the host's own, which it keeps. It restarts nothing.
func (s Stage) Replace(ctx context.Context, set Set) error {
	args := append([]string{s.Dir + "/bin", s.Dir + "/old-bin"}, set.all()...)
	_, err := s.Host.Change(ctx, host.Command{Script: replaceScript, Args: args})
	return err
}

// Restore undoes [Stage.Replace].
func (s Stage) Restore(ctx context.Context, set Set) error {
	args := append([]string{s.Dir + "/old-bin", ""}, set.all()...)
	_, err := s.Host.Change(ctx, host.Command{Script: replaceScript, Args: args})
	return err
}

// Restart restarts a service. It fails, with the end of the service's log, unless that is still up moments later.
func (s Stage) Restart(ctx context.Context, service string) error {
	_, err := s.Host.Change(ctx, host.Command{Script: restartScript, Args: []string{service}})
	return err
}

// End deletes the programs. The previous manifests and kubeadm's log stay until the next upgrade.
func (s Stage) End(ctx context.Context) error {
	_, err := s.Host.Change(ctx, host.Command{Script: endScript, Args: []string{s.Dir}})
	return err
}
