package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// installation is the program under all its names, in one directory.
type installation struct {
	dir string
	// program is the one real file, and links the other names.
	program string
	links   []string
}

func (a *app) installationIn(dir string) installation {
	suffix := ""
	if runtime.GOOS == "windows" {
		suffix = ".exe"
	}
	in := installation{dir: dir, program: "clusterctl-cp" + suffix}
	for _, verb := range a.verbs() {
		in.links = append(in.links, "kubectl-cp_"+verb+suffix, completerPrefix+verb+suffix)
	}
	return in
}

func (a *app) installCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "install", Short: "Set up every name that kubectl and clusterctl look for", Args: noArgument,
		Long: `Set up every name that kubectl and clusterctl look for, and kubectl's tab completion.

It puts this binary into a directory as clusterctl-cp, and links the other names to it. A file named
kubectl-cp, as go install makes, is renamed: kubectl could never reach it, and would warn of it.`,
	}
	dir := command.Flags().String("dir", "",
		"The `DIRECTORY`, which should be on PATH (default: the one that this binary is in)")
	undo := command.Flags().Bool("undo", false, "Remove all those names, the binary included")
	command.RunE = func(*cobra.Command, []string) error {
		self, err := os.Executable()
		if err == nil {
			self, err = filepath.EvalSymlinks(self)
		}
		if err != nil {
			return err
		}
		in := a.installationIn(cmp.Or(*dir, filepath.Dir(self)))
		if *undo {
			return a.uninstall(in)
		}
		return a.install(in, self)
	}
	return command
}

func (a *app) install(in installation, self string) error {
	for _, name := range in.links {
		_, err := os.Lstat(filepath.Join(in.dir, name))
		if err == nil && !in.owns(name) {
			return fmt.Errorf("%s is not a link to %s; remove it, or choose another --dir", filepath.Join(in.dir, name),
				in.program)
		}
	}
	err := errors.Join(os.MkdirAll(in.dir, 0o755), in.place(self))
	if err != nil {
		return err
	}
	for _, name := range in.links {
		path := filepath.Join(in.dir, name)
		_ = os.Remove(path)
		if os.Symlink(in.program, path) != nil { // Windows allows few users that.
			err := os.Link(filepath.Join(in.dir, in.program), path)
			if err != nil {
				return err
			}
		}
	}
	_, _ = fmt.Fprintf(a.Out, "Installed in %s. Try: kubectl cp-health\n", in.dir)
	if !a.onPath(in.dir) {
		a.Notify("That directory is not on PATH, so add it there first.")
	}
	if strings.TrimSuffix(filepath.Base(self), ".exe") == "kubectl-cp" &&
		(a.onPath(filepath.Dir(self)) || sameFile(in.dir, filepath.Dir(self))) {
		err := os.Remove(self)
		if err != nil {
			a.Notify("Delete " + self + ", or kubectl plugin list will fail: " + err.Error())
		}
	}
	return nil
}

// place renames a finished copy into place, so that a running plugin keeps its file.
func (in installation) place(self string) error {
	path := filepath.Join(in.dir, in.program)
	if sameFile(self, path) {
		return nil
	}
	content, err := os.ReadFile(self)
	if err == nil {
		err = os.WriteFile(path+".new", content, 0o755)
	}
	if err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// owns tells our own links from another installation's, such as krew's.
func (in installation) owns(name string) bool {
	path := filepath.Join(in.dir, name)
	target, err := os.Readlink(path)
	if err == nil {
		return target == in.program
	}
	own, err := os.ReadFile(filepath.Join(in.dir, in.program))
	other, otherErr := os.ReadFile(path)
	return err == nil && otherErr == nil && bytes.Equal(own, other)
}

func (a *app) uninstall(in installation) error {
	removed := 0
	for _, name := range append(plan.Filter(in.links, in.owns), in.program) {
		err := os.Remove(filepath.Join(in.dir, name))
		if err == nil {
			removed++
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_, err := fmt.Fprintf(a.Out, "Removed %d files from %s.\n", removed, in.dir)
	return err
}

func (a *app) onPath(dir string) bool {
	return slices.ContainsFunc(filepath.SplitList(cmp.Or(a.getenv("PATH"), a.getenv("Path"))), func(entry string) bool {
		return sameFile(entry, dir)
	})
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, secondErr := os.Stat(b)
	return err == nil && secondErr == nil && os.SameFile(first, second)
}
