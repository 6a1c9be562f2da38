package programs

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Directory is one on this machine that holds bare programs. For hosts of several architectures it has a
// subdirectory for each, by Go's name for it, such as arm64.
type Directory string

type architecture struct {
	// uname and goName are what the kernel and Kubernetes' releases call it.
	uname, goName string
	machine       elf.Machine
}

func architectures() []architecture {
	return []architecture{
		{"x86_64", "amd64", elf.EM_X86_64},
		{"aarch64", "arm64", elf.EM_AARCH64},
		{"ppc64le", "ppc64le", elf.EM_PPC64},
		{"s390x", "s390x", elf.EM_S390},
	}
}

// find returns the path of a program that runs on a host with that uname -m.
func (d Directory) find(name, uname string) (string, error) {
	wanted := architecture{uname: uname, goName: uname}
	for _, known := range architectures() {
		if known.uname == uname {
			wanted = known
		}
	}
	path := filepath.Join(string(d), wanted.goName, name)
	if _, err := os.Stat(path); err != nil {
		path = filepath.Join(string(d), name)
	}
	file, err := elf.Open(path)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
		return "", err
	}
	if err != nil {
		return "", fmt.Errorf("%s is not a Linux program", path)
	}
	defer func() { _ = file.Close() }()
	if wanted.machine != elf.EM_NONE && file.Machine != wanted.machine {
		return "", fmt.Errorf("%s is for %s, not for %s", path, architectureOf(file.Machine), wanted.goName)
	}
	return path, nil
}

func architectureOf(machine elf.Machine) string {
	for _, known := range architectures() {
		if known.machine == machine {
			return known.goName
		}
	}
	return machine.String()
}

// Check returns what keeps the directory from serving a host with that uname -m. The programs may not run on this
// machine, so it only sees that each holds the version's text. [Stage.Upload] asks them.
func (d Directory) Check(set Set, uname, version string) []error {
	var problems []error
	for i, name := range set.all() {
		path, err := d.find(name, uname)
		if errors.Is(err, os.ErrNotExist) && i >= len(set.Required) {
			continue
		}
		var content []byte
		if err == nil {
			content, err = os.ReadFile(path)
		}
		switch {
		case errors.Is(err, os.ErrNotExist):
			problems = append(problems, fmt.Errorf("%s has no %s", d, name))
		case err != nil:
			problems = append(problems, err)
		case !bytes.Contains(content, []byte(strings.TrimPrefix(version, "v"))):
			problems = append(problems, fmt.Errorf("%s is not of version %s", path, version))
		}
	}
	return problems
}
