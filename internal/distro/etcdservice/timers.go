package etcdservice

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/systemd"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// listTimersScript prints "timer NAME" for each timer, and then "file MODE OWNER PATH" for each of its files.
const listTimersScript = `
systemctl list-unit-files --no-legend --state=enabled '*etcd*.timer' | while read -r timer _; do
	echo "timer $timer"
	timer_files "$timer" | while IFS= read -r file; do echo "file $(stat -L -c '%a %U' "$file") $file"; done
done`

// Timer is an enabled systemd timer that maintains a member, such as KubeKey's backup-etcd.timer.
type Timer struct {
	Name string
	// files are its unit, its service, and that service's scripts and configuration files.
	files []timerFile
}

type timerFile struct {
	path, owner string
	mode        fs.FileMode
	text        string
}

// ReadTimers returns the enabled timers that have etcd in their names, on the host of a member.
func ReadTimers(ctx context.Context, h *host.Host, member *Service) ([]Timer, error) {
	out, err := h.Run(ctx, host.Command{Script: systemd.WithTimerFunctions(listTimersScript)})
	if err != nil {
		return nil, err
	}
	var timers []Timer
	for line := range strings.Lines(string(out)) {
		words := strings.SplitN(strings.TrimSpace(line), " ", 4)
		if len(words) == 2 && words[0] == "timer" {
			timers = append(timers, Timer{Name: words[1]})
			continue
		}
		if len(words) != 4 || len(timers) == 0 {
			return nil, fmt.Errorf("%s: cannot read its timers: %q", h.Name(), line)
		}
		timer := &timers[len(timers)-1]
		file := timerFile{owner: words[2], path: words[3]}
		// Every member has an environment file of its own.
		if file.path == member.EnvFile || slices.Contains(timer.Paths(), file.path) {
			continue
		}
		mode, err := strconv.ParseUint(words[1], 8, 32)
		if err != nil {
			return nil, fmt.Errorf("%s: the mode of %s: %w", h.Name(), file.path, err)
		}
		text, err := h.ReadFile(ctx, file.path)
		if err != nil {
			return nil, err
		}
		file.mode = fs.FileMode(mode)
		file.text = string(text)
		timer.files = append(timer.files, file)
	}
	return timers, nil
}

// Paths are the files that make the timer up.
func (t Timer) Paths() []string {
	var paths []string
	for _, file := range t.files {
		paths = append(paths, file.path)
	}
	return paths
}

// Install copies a timer of the member from to h, the host of the member to, and enables it. It
// also starts it if that member runs; otherwise [Service.Start] does.
func (t Timer) Install(ctx context.Context, h host.Verified, from, to *Service) error {
	args := []string{t.Name}
	for _, file := range t.files {
		if err := h.WriteFile(ctx, file.path, []byte(adapt(file.text, from, to)), file.mode); err != nil {
			return err
		}
		args = append(args, file.owner, file.path)
	}
	const script = `timer=$1; shift
while [ $# -gt 0 ]; do
	if id -u -- "$1" >/dev/null 2>&1; then chown -- "$1" "$2"; fi
	shift 2
done
systemctl daemon-reload
systemctl --quiet enable -- "$timer"
if systemctl --quiet is-active etcd.service; then systemctl start -- "$timer"; fi`
	_, err := h.Change(ctx, host.Command{Script: script, Args: args})
	return err
}

// adapt replaces one member's endpoints and certificates with another's in a script.
func adapt(text string, from, to *Service) string {
	own := to.Addresses()
	for i, address := range from.Addresses() {
		if len(own) == 0 {
			break
		}
		endpoint := regexp.MustCompile(`(^|[^\w.-])` + regexp.QuoteMeta(address) + `(\]?:[\d$])`)
		text = endpoint.ReplaceAllString(text, "${1}"+own[min(i, len(own)-1)]+"${2}")
	}
	var names []string
	ownPairs := to.Pairs()
	for i, pair := range from.Pairs() {
		if i < len(ownPairs) {
			names = append(names, path.Base(pair.Cert), path.Base(ownPairs[i].Cert))
			names = append(names, path.Base(pair.Key), path.Base(ownPairs[i].Key))
		}
	}
	return strings.NewReplacer(names...).Replace(text)
}
