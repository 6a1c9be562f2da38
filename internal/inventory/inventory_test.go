package inventory

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

const (
	v4Header = "apiVersion: kubekey.kubesphere.io/v1\nkind: Inventory\nspec:\n"
	v3Header = "apiVersion: kubekey.kubesphere.io/v1alpha2\nkind: Cluster\nspec:\n"
)

func fixture(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustParse(t *testing.T, text string) *Inventory {
	t.Helper()
	inv, err := parse("f", "", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

func summary(inv *Inventory) []string {
	lines := []string{fmt.Sprint(inv.ControlPlane, inv.Workers, inv.Etcd)}
	for _, h := range inv.Hosts {
		lines = append(lines, fmt.Sprint(h.Line, " ", describe(h)))
	}
	return append(lines, inv.Warnings...)
}

func describe(h Host) string {
	t := h.SSH
	line := fmt.Sprintf("%s %s@%s:%d %v %s %s",
		h.Name, t.User, t.Address, t.Port, h.InternalAddresses, t.Password.Reveal(), t.PrivateKeyPath)
	if t.Local {
		line += " local"
	}
	return strings.Join(strings.Fields(line), " ")
}

func wantProblem(t *testing.T, err error, want string) {
	t.Helper()
	message := fmt.Sprint(err)
	if !errors.As(err, new(*Error)) || !strings.Contains(message, want) || strings.Contains(message, "hunter2") {
		t.Errorf("got %v\nwant %s", err, want)
	}
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestParse(t *testing.T) {
	for name, want := range map[string][]string{
		"v4-plain": {
			"[node1] [node1] [node1 node2 node3]",
			"7 node1 @192.0.2.2:0 [192.0.2.2]",
			"11 node2 @192.0.2.21:0 [192.0.2.21]",
			"15 node3 @192.0.2.22:0 [192.0.2.22]",
		},
		"v4-inherited": {
			"[api-1] [] [db-a db-b db-c]",
			"9 db-a ops@db-a.example.com:2222 [192.0.2.11] 012345",
			"10 db-b ops@db-b:2222 [192.0.2.12] 012345",
			"12 db-c admin@192.0.2.13:2222 [192.0.2.13 2001:db8::13] 012345 ~/.ssh/db",
			"13 api-1 ops@api-1:2222 [192.0.2.31] 012345",
		},
		"v4-anchors": {
			"[cp1 cp2 cp3] [localhost] [cp1 cp2 cp3]",
			"17 cp1 ops@cp1:22 [] 1e3", "19 cp2 ops@cp2:2222 [] 1e3", "21 cp3 admin@cp3:0 []",
			"22 metrics @:0 []", "29 localhost @localhost:0 [] local",
		},
		"v3-cluster": {
			"[node1 node2 node3] [] [node1 node2 node3]",
			"7 node1 ubuntu@198.51.100.1:0 [192.0.2.1] ~/.ssh/id_rsa",
			"8 node2 ubuntu@198.51.100.2:8022 [192.0.2.2 2001:db8::2] not-a-real-one",
			"9 node3 @192.0.2.3:0 [192.0.2.3]",
		},
	} {
		text := fixture(t, name)
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		for form, data := range map[string]string{
			"plain": text, "bom crlf": "\ufeff" + crlf,
			"utf-16le": inUTF16(crlf, binary.LittleEndian), "utf-16be": inUTF16(text, binary.BigEndian),
		} {
			t.Run(name+"/"+form, func(t *testing.T) {
				diff := cmp.Diff(want, summary(mustParse(t, data)))
				if diff != "" {
					t.Error(diff)
				}
			})
		}
	}
}

func TestProblems(t *testing.T) {
	host := func(body string) string {
		return v4Header + "  groups: {etcd: {hosts: [a]}}\n  hosts:\n    a:\n      " + body + "\n"
	}
	connector := func(body string) string { return host("connector:\n        " + body) }
	v3 := func(members string) string {
		return v3Header + "  hosts: [{name: n1, address: 192.0.2.1}]\n  roleGroups: {etcd: [" + members + "]}\n"
	}
	aliases := v4Header + "  a0: &a0 [x, x]\n"
	for i := range 25 {
		aliases += fmt.Sprintf("  a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	var many strings.Builder
	for i := range maxHosts + 1 {
		fmt.Fprintf(&many, "    h%d:\n", i)
	}
	for name, c := range map[string]struct{ text, want string }{
		"unknown host": {fixture(t, "bad-unknown-host"), "f:34: the group etcd lists the host node4"},
		"same address": {
			fixture(t, "bad-same-address"),
			"f:15: node3 has the same internal address 192.0.2.21 as node2 (line 11)",
		},
		"cycle": {
			fixture(t, "bad-cycle"),
			"f:28: groups contain each other: k8s_cluster -> kube_worker -> k8s_cluster",
		},
		"empty": {"", "f: the file is empty"},
		"wrong kind": {
			strings.Replace(v4Header, "Inventory", "inventory", 1),
			"f:2: no inventory found: kind must",
		},
		"other file":      {"apiVersion: v1\nkind: Config", "f:1: this is a kubeconfig"},
		"fence":           {"```yaml\n" + v4Header, "f:1: invalid YAML: remove the Markdown"},
		"tab":             {v4Header + "\thosts:", "f:4: invalid YAML: indent with spaces"},
		"no-break space":  {host("connector: {user:\u00a0ops}"), "f:7: a no-break space"},
		"no roles":        {v4Header + "  hosts: {a: }", "nor etcd has a host"},
		"two":             {v3("n1") + "---\n" + v3("n1"), "f:7: a second inventory"},
		"all at once":     {connector("port: 70000\n        host: 10.1"), "zero\nf:9: connector.host must"},
		"duplicate":       {host("x: 1\n    a: {}"), "f:8: the key a is already set at line 6"},
		"not ssh":         {connector("type: kubernetes"), "f:8: a has a role"},
		"alias password":  {connector("password: *hunter2"), "f:8: invalid YAML: an alias"},
		"tag password":    {connector("password: !hunter2"), "f:8: connector.password starts with"},
		"anchor":          {connector("password: &hunter2"), "f:8: connector.password starts with"},
		"list password":   {connector("password: [hunter2]"), "f:8: connector.password must be a single"},
		"run-on line":     {connector("host: a\n          password hunter2"), "f:8: connector.host must"},
		"key as path":     {connector("private_key: PRIVATE KEY hunter2"), "must be a path"},
		"path as key":     {connector("private_key_content: hunter2"), "must be the text"},
		"bad address":     {host("internal_ipv4: hunter2"), "f:7: internal_ipv4 must"},
		"latin-1":         {host("# caf\xe9 x"), "f:7: invalid YAML"},
		"unknown group":   {v4Header + "  groups: {etcd: {groups: [east]}}", "the group east, which is not"},
		"misspelled list": {v4Header + "  groups: {etcd: {host: [a]}}", "has the key host"},
		"group conflict": {
			v4Header + "  hosts: {a: }\n  groups:\n    etcd: {hosts: [a], vars: {connector: {user: x}}}\n" +
				"    b: {hosts: [a], vars: {connector: {user: y}}}",
			"different values of connector.user",
		},
		"backward range": {v3(`"n[3:1]"`), "f:5: a range"},
		"range too far":  {v3(`"n[1:2]"`), "the host n2"},
		"huge range":     {v3(`"n[1:999999999]"`), "f:5: over the limit of 100000 names"},
		"huge aliases":   {aliases, "over the limit of 500000 values"},
		"own alias":      {v4Header + "  a: &a [*a]", "levels of nesting"},
		"huge file":      {strings.Repeat("#", maxFileBytes+1), "f: over the limit"},
		"k0sctl":         {"apiVersion: k0sctl.k0sproject.io/v1beta1\nspec: {hosts: []}", "this is a k0sctl file"},
		"ssh_config":     {"Host a\n  User ops", "pass it to --ssh-config"},
		"unknown file":   {"a: b", "f:1: no inventory found"},
		"nested spec":    {strings.Replace(v3("n1"), "spec:", "metadata:\n spec:", 1), "f:4: spec is indented"},
		"ini section":    {"[etcd]\na\n[etcd: vars]", "f:3: a section is written"},
		"ini spaces":     {"[etcd]\na ansible_password = hunter2", "f:2: after a host come variables"},
		"ini quote":      {"[etcd]\na ansible_password='hunter2", "f:2: a quotation mark"},
		"ini variable":   {"[etcd]\na\n[etcd:vars]\nhunter2", "f:4: a variable is written"},
		"ini vars group": {"[etcd]\na\n[ectd:vars]", "f:3: there are vars for the group ectd"},
		"ini comment":    {"[etcd]\na\n[all:vars]\nansible_user=x # y", "f:4: ansible_user is followed by a comment"},
		"ini child":      {"[etcd:children]\nx", "f:2: the group etcd lists the group x"},
		"ini cycle":      {"[etcd:children]\nx\n[x:children]\netcd", "groups contain each other"},
		"ini range":      {"[etcd]\na[1:b]", "f:2: a range"},
		"ini huge range": {"[etcd]\na[0:999999999][0:999999999]", "f:2: over the limit"},
		"ini group":      {"[masters]\na", "f:1: the group masters gives its hosts no role"},
		"ini user":       {"[etcd]\na ansible_user=-oX", "f:2: ansible_user is not a valid user"},
		"winrm":          {"[etcd]\na ansible_connection=winrm", "f:2: a has a role"},
		"su":             {"[etcd]\na ansible_become_method=su", "f:2: ansible_become_method must be sudo"},
		"own template":   {"[etcd]\na ansible_host={{ansible_host}}", "f:2: ansible_host is a template"},
		"yaml list":      {"etcd: {hosts: [a]}", "f:1: the hosts of group etcd must be a mapping"},
		"yaml child":     {"etcd: {hosts: a, childern: b}", "did you mean children?"},
		"many hosts":     {v4Header + "  hosts:\n" + many.String(), "over the limit of 5000 hosts"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parse("f", "", []byte(c.text))
			wantProblem(t, err, c.want)
		})
	}
}

func TestNearMisses(t *testing.T) {
	for text, want := range map[string][]string{
		v4Header + `  hosts:
    a:
      connector: {private_key_path: k, internal_ipv4: 192.0.2.1}
      port: 2222
  groups: {etcd: {hosts: [a]}, kube-control-plane: {hosts: [a]}}`: {
			"[] [] [a]", "5 a @a:0 []",
			"f:7: the key port is ignored; port belongs in connector",
			"f:6: the key private_key_path is ignored; it is called private_key",
			"f:6: the key internal_ipv4 is ignored; internal_ipv4 belongs beside connector",
			"f:8: the group kube-control-plane gives its hosts no role; did you mean kube_control_plane?",
		},
		v3Header + `  hosts: [{name: a, address: b, internaladdress: 192.0.2.1, Port: 2222, usr: ops}]
  rolegroups: {etcd: [a], controlplane: [a]}`: {
			"[] [] [a]", "4 a @b:2222 [192.0.2.1]",
			"f:4: the key usr is ignored; did you mean user?",
			"f:5: the group controlplane gives its hosts no role; did you mean control-plane?",
		},
		"\ufeff[etcd]\r\na ansible_hots=b ansible_become=yes ansible_become_user=root\r\n": {
			"[] [] [a]", "2 a @a:0 []", "f:2: the variable ansible_hots is ignored; did you mean ansible_host?",
		},
	} {
		diff := cmp.Diff(want, summary(mustParse(t, text)))
		if diff != "" {
			t.Error(diff)
		}
	}
}

func TestVarsAndSecrets(t *testing.T) {
	inv := mustParse(t, fixture(t, "v4-anchors"))
	want := map[string]string{
		"kubectl-cp.lb":      "haproxy",
		"kubectl-cp.lb-host": "lb1,lb2",
		"registry.password":  "hunter2",
	}
	got := map[string]string{}
	for key := range inv.Vars {
		got[key] = inv.Vars.Get(key)
	}
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Error(diff)
	}
	encoded, err := json.Marshal(inv)
	if err != nil {
		t.Fatal(err)
	}
	printed := string(encoded)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		printed += fmt.Sprintf(verb, []any{inv, *inv, inv.Hosts[0].SSH, struct{ hidden Host }{inv.Hosts[0]}})
	}
	if strings.Contains(printed, "hunter2") {
		t.Errorf("a secret shows in %s", printed)
	}
}

func TestLoad(t *testing.T) {
	dir := t.TempDir()
	file, key := filepath.Join(dir, "hosts.yaml"), filepath.Join(dir, "key")
	_, err := Load(file)
	if !errors.As(err, new(*Error)) || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	text := v3Header + "  hosts: [{name: n01, address: n, privateKeyPath: key}]\n  roleGroups: {etcd: ['n[01:01]']}"
	if err := errors.Join(os.WriteFile(file, []byte(text), 0o600), os.WriteFile(key, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	inv, err := Load(file)
	if err != nil || inv.Hosts[0].SSH.PrivateKeyPath != key {
		t.Errorf("got %v, %v", inv, err)
	}
}

func TestEdits(t *testing.T) {
	for _, c := range []struct {
		file  string
		role  Role
		hosts string
		want  []string
	}{
		{"v4-plain", Etcd, "node3 node2 node1", nil},
		{"v4-plain", Etcd, "node1", []string{
			"f:33: delete node2 from the group etcd",
			"f:34: delete node3 from the group etcd",
		}},
		{"v4-plain", ControlPlane, "node1 new", []string{
			"f: define the host new in spec.hosts",
			"f:24: add new to the hosts of the group kube_control_plane",
		}},
		{"v4-inherited", Etcd, "db-b db-c", []string{
			"f:19: delete the nested group east from the group etcd",
			"f:19: delete db-a from the group etcd",
			"f:19: add db-b to the hosts of the group etcd",
		}},
		{"v4-anchors", Etcd, "cp1", []string{
			"f:27: give the group etcd a list of its own, apart from any YAML anchor or alias: [cp1]",
		}},
		{"v3-cluster", ControlPlane, "node1 node3", []string{
			"f:13: replace node[1:3] with node1, node3 in the group master",
		}},
	} {
		var got []string
		for _, edit := range mustParse(t, fixture(t, c.file)).Edits(c.role, strings.Fields(c.hosts)) {
			got = append(got, edit.String())
		}
		diff := cmp.Diff(c.want, got)
		if diff != "" {
			t.Errorf("%s to %s: %s", c.file, c.hosts, diff)
		}
	}
}
