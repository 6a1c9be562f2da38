package lab

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// wantedVersion is the release that LAB_ETCD_VERSION or LAB_CAPI_VERSION puts in place of the pinned one, if any.
func wantedVersion(tool string) string {
	wanted := os.Getenv("LAB_" + strings.ToUpper(tool) + "_VERSION")
	if wanted == "" {
		return ""
	}
	return "v" + strings.TrimPrefix(wanted, "v")
}

func capiBefore(release string) bool {
	wanted, err := version.ParseGeneric(wantedVersion("capi"))
	return err == nil && wanted.LessThan(version.MustParseGeneric(release))
}

// capiAPIVersion is the newest that the release serves.
func capiAPIVersion() string {
	if capiBefore("1.11") {
		return "v1beta1"
	}
	return "v1beta2"
}

// CAPIVersion returns the newest API version that the lab's Cluster API serves.
func (l *Lab) CAPIVersion() string { return l.record.CAPIVersion }

// moduleAt makes a module in dir that requires the packages at one release.
func moduleAt(ctx context.Context, dir, release string, packages map[string]string) error {
	if err := writeFile(filepath.Join(dir, "go.mod"), []byte("module tools\n"), 0o644); err != nil {
		return err
	}
	args := []string{"-C", dir, "get"}
	for _, source := range packages {
		args = append(args, source+"@"+release)
	}
	return run(ctx, "go", args...)
}
