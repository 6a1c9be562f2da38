package kubeadm

import (
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// These limits are far above any configuration, and keep a mounted data directory out of memory.
const (
	maxFileBytes     = 8 << 20
	maxFilesInOneDir = 256
)

// readFilesScript prints one line for each file: its path, a NUL, and its mode, owner, group and content.
const readFilesScript = `max_bytes=$1 max_files=$2
shift 2
show() {
	[ "$(wc -c <"$1")" -le "$max_bytes" ] || { echo "$1 is larger than $max_bytes bytes" >&2; exit 1; }
	printf '%s\0%s ' "$1" "$(stat -L -c '%a %u %g' "$1")"
	base64 <"$1" | tr -d '\n'
	echo
}
for file; do
	case $file in
	*/)
		[ -d "$file" ] || continue
		found=$(find -L "$file" -type f ! -name '*.log')
		[ "$(echo "$found" | wc -l)" -le "$max_files" ] ||
			{ echo "$file holds more than $max_files files" >&2; exit 1; }
		echo "$found" | while IFS= read -r inner; do if [ -f "$inner" ]; then show "$inner"; fi; done || exit
		;;
	*) if [ -f "$file" ]; then show "$file"; fi ;;
	esac
done`

// ReadFiles reads, in one round trip, those of the paths that are regular files, and the files under
// each path that ends in a slash. Keys are only ever held in memory.
func ReadFiles(ctx context.Context, h *host.Host, paths []string) (map[string]nodetemplate.File, error) {
	args := append([]string{strconv.Itoa(maxFileBytes), strconv.Itoa(maxFilesInOneDir)}, paths...)
	out, err := h.Run(ctx, host.Command{Script: readFilesScript, Args: args})
	if err != nil {
		return nil, err
	}
	files := map[string]nodetemplate.File{}
	for line := range strings.Lines(string(out)) {
		name, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\x00")
		var file nodetemplate.File
		_, err := fmt.Sscanf(rest, "%o %d %d", &file.Mode, &file.UID, &file.GID)
		if err == nil {
			file.Content, err = base64.StdEncoding.DecodeString(rest[strings.LastIndexByte(rest, ' ')+1:])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: read %s: %w", h.Name(), name, err)
		}
		files[name] = file
	}
	return files, nil
}
