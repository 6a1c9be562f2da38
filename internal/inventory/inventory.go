// Package inventory reads the hosts and groups of a KubeKey v4 Inventory or a
// KubeKey v3 Cluster. It never writes the file.
package inventory

import (
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

// The limits keep a wrong or runaway file from costing much time or memory.
const (
	MaxFileBytes = 2 << 20
	MaxHosts     = 5000
	// MaxValues counts keys and values, with aliases expanded.
	MaxValues = yamlfile.MaxValues
	// MaxMembers counts the names in all groups, with ranges expanded.
	MaxMembers = 100_000
	MaxDepth   = yamlfile.MaxDepth
)

// Inventory is a file that passed every check.
type Inventory struct {
	Path string
	// Hosts are in file order.
	Hosts []Host
	// These name each host once, those of nested groups first.
	ControlPlane, Workers, Etcd []string
	Vars                        Vars

	groups map[string]*group
	roles  map[Role][]string
	// groupsLine is where a missing group would be added.
	groupsLine int
}

// Role is one of the groups that mean something to us.
type Role int

// The roles.
const (
	ControlPlane Role = iota
	Workers
	Etcd
)

// Host is one machine.
type Host struct {
	Name              string
	SSH               SSH
	InternalAddresses []netip.Addr
	Line              int
}

// Secret is a value that fmt and JSON never show.
type Secret = host.Secret

// SSH says how to reach a host.
type SSH struct {
	Address string
	// Port and User default to 22 and root. Where the file did not state them,
	// ~/.ssh/config comes before those defaults.
	Port                   int
	User                   string
	PortStated, UserStated bool

	Password       Secret
	PrivateKey     Secret
	PrivateKeyPath string
	Local          bool
}

// Target returns what host.Pool needs to reach the host.
func (h Host) Target() host.Target {
	t := host.Target{
		Name: h.Name, Address: h.SSH.Address, Local: h.SSH.Local,
		Password: h.SSH.Password, PrivateKey: h.SSH.PrivateKey, PrivateKeyPath: h.SSH.PrivateKeyPath,
	}
	if h.SSH.PortStated {
		t.Port = h.SSH.Port
	}
	if h.SSH.UserStated {
		t.User = h.SSH.User
	}
	return t
}

// Vars holds spec.vars, less the connector, by dotted key. A list of plain
// values is joined with commas. For v3 it also holds the rest of spec, such as
// etcd.type. Any value may be a password, so each is kept as a Secret.
type Vars map[string]Secret

// Get returns a value as it was typed, or "" if it is not set.
func (v Vars) Get(key string) string { return v[key].Reveal() }

// Host finds a host by its name in the file.
func (inv *Inventory) Host(name string) (Host, bool) {
	i := slices.IndexFunc(inv.Hosts, func(h Host) bool { return h.Name == name })
	if i < 0 {
		return Host{}, false
	}
	return inv.Hosts[i], true
}

// Load parses the file at path. Every error is an *Error.
//
// A relative key path is looked for beside the file. If it is not there it
// stays relative to the working directory, which is how KubeKey reads it.
func Load(path string) (*Inventory, error) {
	data, err := readLimited(path)
	if err != nil {
		if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
			err = pathErr.Err
		}
		return nil, &Error{Path: path, Problems: []Problem{{Message: err.Error()}}, cause: err}
	}
	inv, err := Parse(path, data)
	if err != nil {
		return nil, err
	}
	for i := range inv.Hosts {
		key := &inv.Hosts[i].SSH.PrivateKeyPath
		if *key == "" || filepath.IsAbs(*key) || strings.HasPrefix(*key, "~") {
			continue
		}
		beside := filepath.Join(filepath.Dir(path), *key)
		if _, err := os.Stat(beside); err == nil {
			*key = beside
		}
	}
	return inv, nil
}

func readLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, MaxFileBytes+1))
}

// Parse reads data, which errors call name. Every error is an *Error.
func Parse(name string, data []byte) (*Inventory, error) {
	p := &parser{
		inv:       &Inventory{Path: name, Vars: Vars{}, groups: map[string]*group{}},
		hostIndex: map[string]int{},
		notSSH:    map[string]int{},
	}
	p.parse(data)
	if len(p.Problems) > 0 {
		return nil, p.failure()
	}
	return p.inv, nil
}

// parser carries on past a problem, so that one run reports them all.
type parser struct {
	yamlfile.Reader
	inv *Inventory

	hostIndex  map[string]int
	groupOrder []*group
	// notSSH maps a host to the line that gives it another kind of connector.
	notSSH map[string]int

	members int
}

func (p *parser) parse(data []byte) {
	kind, document := p.findDocument(data)
	if document == nil {
		return
	}
	root := p.Expand(document)
	if p.OverLimit {
		return
	}
	spec := p.Mapping(root.Get("spec"), "spec")
	if kind == "Inventory" {
		p.readV4(spec)
	} else {
		p.readV3(spec)
	}
	if p.OverLimit {
		return
	}
	p.checkGroups()
	p.inv.ControlPlane = p.inv.resolve(p.inv.roles[ControlPlane]...)
	p.inv.Workers = p.inv.resolve(p.inv.roles[Workers]...)
	p.inv.Etcd = p.inv.resolve(p.inv.roles[Etcd]...)
	if len(p.Problems) == 0 && len(p.inv.ControlPlane)+len(p.inv.Etcd) == 0 {
		p.Problemf(max(p.inv.groupsLine, root.Line), "neither the group %s nor etcd has a host", p.inv.roles[ControlPlane][0])
	}
	p.checkHostsInUse()
}
