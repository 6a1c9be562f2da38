package kubeadm

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// undoDir lets a failed join leave the host's files as it found them. Its file "written" lists the paths
// that the join writes, one to a line, and "replaced" holds what was at those paths. reset.sh reads it.
const undoDir = "/var/lib/kubectl-cp/join-undo.v1"

const (
	// linkPKIScript gives the directory of certificates the second name that it has on the peers.
	linkPKIScript = `mkdir -p "$1" /etc/kubernetes
[ ! -L ` + defaultPKI + ` ] || exit 0
if [ -d ` + defaultPKI + ` ]; then
	cp -a ` + defaultPKI + `/. "$1/"
	rm -rf ` + defaultPKI + `
fi
ln -s "$1" ` + defaultPKI

	recordWritesScript = `undo=` + undoDir + `
rm -rf ` + joinDir + `
(umask 077 && mkdir -p "$undo" ` + joinDir + `)
for file; do
	if grep -qsxF -e "$file" "$undo/written"; then continue; fi
	if [ -f "$file" ]; then
		mkdir -p "$undo/replaced${file%/*}"
		cp -p "$file" "$undo/replaced$file"
	fi
	echo "$file" >>"$undo/written"
done`

	createPathsScript = `for item; do
	case $item in
	*/) mkdir -p "$item" ;;
	*) mkdir -p "${item%/*}"; [ -e "$item" ] || (umask 077 && : >"$item") ;;
	esac
done`

	// awaitReadyScript gives up after half a minute, or at once without curl. The plan has its own wait for health.
	awaitReadyScript = `command -v curl >/dev/null || exit 0
for _ in $(seq 30); do
	curl -fsgk --noproxy '*' --max-time 2 --cert /var/lib/kubelet/pki/kubelet-client-current.pem "$1" && exit 0
	sleep 1
done`

	// commitScript starts the timers, keeps the replaced files for the operator, and prints their paths.
	commitScript = `undo=` + undoDir + ` backup_dir=$1
shift
if [ $# -gt 0 ]; then
	systemctl daemon-reload
	systemctl --quiet enable --now -- "$@"
fi
rm -f "$undo/replaced` + hostsFile + `"
if [ -n "$(find "$undo/replaced" -type f 2>/dev/null)" ]; then
	(umask 077 && mkdir -p "$backup_dir")
	cp -a "$undo/replaced" "$backup_dir/"
fi
rm -rf "$undo"
if [ -d "$backup_dir/replaced" ]; then cd "$backup_dir/replaced" && find . -type f | cut -c2-; fi`
)

func (j Join) prepare(ctx context.Context, token string) error {
	j.Report("copying files from its peers")
	if j.Node.PKILink != "" {
		if err := j.change(ctx, linkPKIScript, j.Node.PKILink); err != nil {
			return err
		}
	}
	// A KMS plugin must run before the apiserver can. kube-vip must not claim the address until it does.
	files, err := j.staticPodFiles(func(file string) bool { return !nodetemplate.IsKubeVIP(file) })
	if err != nil {
		return err
	}
	maps.Copy(files, j.Node.Template.Files)
	if err := j.addMissing(ctx, files); err != nil {
		return err
	}
	if err := j.install(ctx, files); err != nil {
		return err
	}
	paths := slices.Clone(j.Node.Template.EmptyFiles)
	for _, dir := range j.Node.Template.Directories {
		paths = append(paths, dir+"/")
	}
	if err := j.change(ctx, createPathsScript, paths...); err != nil {
		return err
	}
	entry := j.Node.HostsEntry
	if err := entry.write(ctx, j.Host, j.Config.EndpointHost(), entry.WhileJoining); err != nil {
		return err
	}
	inputs, err := j.inputs(token)
	if err != nil {
		return err
	}
	ours := map[string]nodetemplate.File{}
	for name, content := range inputs {
		ours[path.Join(joinDir, name)] = nodetemplate.File{Content: content, Mode: 0o600}
	}
	return j.write(ctx, ours, slices.Collect(maps.Keys(ours)))
}

// addMissing adds those of the template's optional files that the host lacks.
func (j Join) addMissing(ctx context.Context, files map[string]nodetemplate.File) error {
	optional := j.Node.Template.FilesIfMissing
	present, err := ReadFiles(ctx, j.Host.Host, slices.Collect(maps.Keys(optional)))
	for name, file := range optional {
		_, has := present[name]
		if !has {
			files[name] = file
		}
	}
	return err
}

func (j Join) change(ctx context.Context, script string, args ...string) error {
	_, err := j.Host.Change(ctx, host.Command{Script: script, Args: args})
	return err
}

func (j Join) staticPodFiles(wanted func(file string) bool) (map[string]nodetemplate.File, error) {
	files := map[string]nodetemplate.File{}
	for file, pod := range j.Node.Template.StaticPods {
		if !wanted(file) {
			continue
		}
		content, err := yaml.Marshal(pod)
		if err != nil {
			return nil, err
		}
		files[manifestDir+file] = nodetemplate.File{Content: content, Mode: 0o600}
	}
	return files, nil
}

// install writes the files that the host lacks, or has with another content.
func (j Join) install(ctx context.Context, files map[string]nodetemplate.File) error {
	names := slices.Sorted(maps.Keys(files))
	present, err := ReadFiles(ctx, j.Host.Host, names)
	if err != nil {
		return err
	}
	upToDate := func(name string) bool {
		own, found := present[name]
		return found && bytes.Equal(own.Content, files[name].Content)
	}
	names = slices.DeleteFunc(names, upToDate)
	recorded := names
	if len(j.Node.HostsEntry.Joined) > 0 {
		recorded = append([]string{hostsFile}, names...)
	}
	if err := j.change(ctx, recordWritesScript, recorded...); err != nil {
		return err
	}
	return j.write(ctx, files, names)
}

// write sends the named files side by side. The host's lock still takes them in turn, but their round trips overlap.
func (j Join) write(ctx context.Context, files map[string]nodetemplate.File, names []string) error {
	const atOnce = 4 // This leaves room under sshd's MaxSessions.
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(atOnce)
	for _, name := range names {
		writes.Go(func() error {
			file := files[name]
			err := j.Host.WriteFile(ctx, name, file.Content, file.Mode)
			if err == nil && (file.UID != 0 || file.GID != 0) {
				err = j.change(ctx, `chown "$1" "$2"`, fmt.Sprintf("%d:%d", file.UID, file.GID), name)
			}
			return err
		})
	}
	return writes.Wait()
}

func (j Join) finish(ctx context.Context) (replaced []string, err error) {
	if err := j.labelNode(ctx); err != nil {
		return nil, fmt.Errorf("label the Node: %w", err)
	}
	kubeVIP, err := j.staticPodFiles(nodetemplate.IsKubeVIP)
	if err != nil {
		return nil, err
	}
	if err := j.install(ctx, kubeVIP); err != nil {
		return nil, err
	}
	entry := j.Node.HostsEntry
	if j.Node.Worker && len(entry.Joined) > 0 {
		// The worker's pods are about to be sent to its own apiserver.
		readyz := "https://" + net.JoinHostPort(j.Node.Address, strconv.Itoa(j.Node.APIPort)) + "/readyz"
		if err := j.change(ctx, awaitReadyScript, readyz); err != nil {
			return nil, err
		}
	}
	if err := entry.write(ctx, j.Host, j.Config.EndpointHost(), entry.Joined); err != nil {
		return nil, err
	}
	args := append([]string{j.BackupDir}, j.Node.Template.Timers...)
	out, err := j.Host.Change(ctx, host.Command{Script: "rm -rf " + joinDir + "\n" + commitScript, Args: args})
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), err
}

func (j Join) labelNode(ctx context.Context) error {
	// kubeadm sets this label on every node. Operators remove it for MetalLB and similar load balancers.
	labels := map[string]any{"node.kubernetes.io/exclude-from-external-load-balancers": nil}
	for key, value := range j.Node.Labels {
		labels[key] = value
	}
	patch, err := json.Marshal(fields{"metadata": fields{"labels": labels}})
	if err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	_, err = j.Client.CoreV1().Nodes().Patch(ctx, j.Node.Name, types.MergePatchType, patch, options)
	return err
}
