// Package hostfiles collects the keys and the configuration that it takes to rebuild a host of the control plane.
package hostfiles

import (
	"context"
	_ "embed" // For the script.
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// These limits are far above any configuration, and keep a directory of data or logs out of a backup.
const (
	maxDirFiles = 512
	maxDirSize  = 16 << 20
	maxDepth    = 6
)

// Source reads one host. Each pattern is an absolute path: of a file, of a directory with "/" after it for all that
// is under it, or with "/*" for what is directly in it. Links are followed, and files named *.log left out.
type Source interface {
	Read(ctx context.Context, patterns []string) (Listing, error)
}

// Listing is what a [Source] has found.
type Listing struct {
	Files []backup.File
	// Links holds the links to directories that a pattern with "/*" has met, with their targets.
	Links map[string]string
	// Oversized are the files and directories that were left out for their size.
	Oversized []string
}

//go:embed read.sh
var readScript string

// Shell is a [Source] that runs a script as root on the host, and returns what it printed.
type Shell func(ctx context.Context, script string, args ...string) ([]byte, error)

// SSH reads a host over SSH.
func SSH(h *host.Host) Source {
	return Shell(func(ctx context.Context, script string, args ...string) ([]byte, error) {
		return h.Run(ctx, host.Command{Script: script, Args: args})
	})
}

// Read implements [Source].
func (run Shell) Read(ctx context.Context, patterns []string) (Listing, error) {
	var args []string
	for _, limit := range []int{backup.MaxFileSize, maxDirFiles, maxDirSize, maxDepth} {
		args = append(args, strconv.Itoa(limit))
	}
	out, err := run(ctx, readScript, append(args, patterns...)...)
	if err != nil {
		return Listing{}, err
	}
	fields := strings.Split(string(out), "\x00")
	if len(fields)%3 != 1 || fields[len(fields)-1] != "end" {
		return Listing{}, errors.New("the listing of its files is incomplete")
	}
	listing := Listing{Links: map[string]string{}}
	for ; len(fields) > 1; fields = fields[3:] {
		switch kind, path, value := fields[0], fields[1], fields[2]; kind {
		case "link":
			listing.Links[path] = value
		case "oversized":
			listing.Oversized = append(listing.Oversized, path)
		default:
			file, err := parseFile(path, value)
			if err != nil {
				return Listing{}, err
			}
			listing.Files = append(listing.Files, file)
		}
	}
	return listing, nil
}

func parseFile(path, value string) (backup.File, error) {
	file := backup.File{Path: path}
	facts, encoded, _ := strings.Cut(value, "\n")
	_, err := fmt.Sscanf(facts, "%o %d %d", &file.Mode, &file.UID, &file.GID)
	if err == nil {
		file.Content, err = base64.StdEncoding.DecodeString(encoded)
	}
	if err != nil {
		return file, fmt.Errorf("%s cannot be read", path)
	}
	file.Mode = file.Mode.Perm()
	return file, nil
}
