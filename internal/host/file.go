package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// ReadFile reads an absolute path as root. The error for a missing file
// matches fs.ErrNotExist.
func (h *Host) ReadFile(ctx context.Context, file string) ([]byte, error) {
	const missing = 44
	if err := h.checkPath(file); err != nil {
		return nil, err
	}
	data, err := h.Run(ctx, Command{
		Script: `[ -e "$1" ] || exit "$2"; exec cat "$1"`,
		Args:   []string{file, strconv.Itoa(missing)},
	})
	exit, ok := errors.AsType[*ExitError](err)
	if ok && exit.Code == missing {
		return nil, fmt.Errorf("%s: %w", h.name, &fs.PathError{Op: "read", Path: file, Err: fs.ErrNotExist})
	}
	if err != nil {
		return nil, withoutNotExist(err)
	}
	return data, nil
}

// withoutNotExist keeps a missing file on this machine, such as the local
// shell, from passing for a missing file on the host.
func withoutNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New(err.Error())
	}
	return err
}

// A lost connection looks like the end of the input, hence the length check.
// The temporary file is a dot-file, which a kubelet ignores among static pods.
const writeFileScript = `set -e
file=$1 dir=$2 mode=$3 size=$4
if [ -d "$file" ]; then echo "$file is a directory" >&2; exit 1; fi
mkdir -p "$dir"
temporary=$(mktemp "$dir/.kubectl-cp.XXXXXX")
trap 'rm -f "$temporary"' EXIT
cat >"$temporary"
received=$(wc -c <"$temporary")
if [ $received -ne "$size" ]; then echo "$file: received $received of $size bytes" >&2; exit 1; fi
chmod "$mode" "$temporary"
sync "$temporary"
mv -f "$temporary" "$file"
sync "$dir"`

// WriteFile replaces an absolute path atomically, under the host's lock, with
// a file that root owns. Missing parents are created with mode 0755.
func (h *Host) WriteFile(ctx context.Context, file string, data []byte, mode fs.FileMode) error {
	return Verified{Host: h}.WriteFile(ctx, file, data, mode)
}

// WriteFile is [Host.WriteFile], if the host is still the same machine.
func (v Verified) WriteFile(ctx context.Context, file string, data []byte, mode fs.FileMode) error {
	if err := v.checkPath(file); err != nil {
		return err
	}
	_, err := v.Change(ctx, Command{
		Script: writeFileScript,
		Args:   []string{file, path.Dir(file), fmt.Sprintf("%04o", uint32(mode.Perm())), strconv.Itoa(len(data))},
		Stdin:  bytes.NewReader(data),
	})
	return err
}

func (h *Host) checkPath(file string) error {
	if !path.IsAbs(file) || strings.HasSuffix(file, "/") {
		return fmt.Errorf("%s: %q is not the absolute path of a file", h.name, file)
	}
	return nil
}
