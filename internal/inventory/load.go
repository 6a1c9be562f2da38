package inventory

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

// The limits keep a wrong or runaway file from costing much time or memory.
const (
	maxFileBytes = 2 << 20
	maxHosts     = 5000
	// maxMembers counts the names in all groups, with ranges expanded.
	maxMembers = 100_000
)

// Load reads the file at path, or the one inventory in that directory. Every error is an *Error.
func Load(path string) (*Inventory, error) {
	file, err := inventoryFile(path)
	var data []byte
	if err == nil {
		data, err = readLimited(file)
	}
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return nil, &Error{Path: path, Problems: []yamlfile.Problem{{Message: err.Error()}}, cause: err}
	}
	return parse(file, filepath.Dir(file), data)
}

// inventoryFile looks into a directory, since Kubespray's instructions give one to -i.
func inventoryFile(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return path, err
	}
	var found []string
	for _, base := range []string{"inventory", "hosts"} {
		for _, extension := range []string{"", ".ini", ".yaml", ".yml"} {
			info, err := os.Stat(filepath.Join(path, base+extension))
			if err == nil && !info.IsDir() {
				found = append(found, base+extension)
			}
		}
	}
	if len(found) != 1 {
		return "", fmt.Errorf("is a directory with %d inventories %v; name the file", len(found), found)
	}
	return filepath.Join(path, found[0]), nil
}

func readLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, maxFileBytes+1))
}

// parser continues past a problem, so that one run reports them all.
type parser struct {
	yamlfile.Reader
	inv *Inventory
	// dir holds the file. If it is empty, no other file is read and no command is run.
	dir string

	hostIndex  map[string]int
	groupOrder []*group
	// notSSH maps a host to the line that gives it another kind of connection.
	notSSH      map[string]int
	memberCount int
}

func newParser(path, dir string) *parser {
	return &parser{
		inv:       &Inventory{Path: path, Vars: Vars{}, groups: map[string]*group{}},
		dir:       dir,
		hostIndex: map[string]int{},
		notSSH:    map[string]int{},
	}
}

func parse(path, dir string, data []byte) (*Inventory, error) {
	p := newParser(path, dir)
	if p.read(data) && !p.OverLimit {
		p.checkRoles()
		p.checkHostsInUse()
	}
	if len(p.Problems) > 0 {
		return nil, &Error{Path: path, Problems: p.SortedProblems(), More: p.More, Warnings: p.inv.Warnings}
	}
	return p.inv, nil
}

// localPath looks for a relative path beside the inventory.
// If it is not there it stays relative to the working directory, which is how KubeKey and Ansible read it.
func (p *parser) localPath(path string) string {
	if p.dir == "" || path == "" || filepath.IsAbs(path) || strings.HasPrefix(path, "~") {
		return path
	}
	beside := filepath.Join(p.dir, path)
	if _, err := os.Stat(beside); err != nil {
		return path
	}
	return beside
}
