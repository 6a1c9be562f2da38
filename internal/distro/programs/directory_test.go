package programs

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// program is an ELF header, followed by a version.
func program(machine elf.Machine, version string) []byte {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT)}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var content bytes.Buffer
	_ = binary.Write(&content, binary.LittleEndian, header) // A Buffer does not fail.
	return append(content.Bytes(), version...)
}

func TestADirectoryMustFitEachHost(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string][]byte{
		"kubeadm":       program(elf.EM_X86_64, "v1.34.3"),
		"kubelet":       program(elf.EM_X86_64, "v1.34.3"),
		"arm64/kubeadm": program(elf.EM_AARCH64, "v1.34.3"),
		"s390x/kubeadm": []byte("<html>Not found</html>"),
		"s390x/kubelet": program(elf.EM_S390, "v1.34.2"),
	} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for uname, want := range map[string][]string{
		"x86_64":  nil,
		"aarch64": {"kubelet is for amd64, not for arm64"},
		"s390x":   {"kubeadm is not a Linux program", "kubelet is not of version v1.34.3"},
	} {
		problems := Directory(dir).Check(Kubernetes(), uname, "v1.34.3")
		if len(problems) != len(want) {
			t.Fatalf("%s: got %v, want %v", uname, problems, want)
		}
		for i, problem := range problems {
			if !strings.HasSuffix(problem.Error(), want[i]) {
				t.Errorf("%s: got %q, want %q", uname, problem, want[i])
			}
		}
	}
	if problems := Directory(dir).Check(Etcd(), "x86_64", "3.6.5"); len(problems) != 1 {
		t.Errorf("with no etcd: got %v, want only that the required program is missing", problems)
	}
}
