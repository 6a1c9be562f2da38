//go:build linux

package inventory

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/programs"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
)

func load(t *testing.T, path string) *Inventory {
	t.Helper()
	inv, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

// logins leaves out the lines and the order of hosts, which differ between the syntaxes.
func logins(inv *Inventory) []string {
	lines := []string{fmt.Sprint(inv.ControlPlane, inv.Workers, inv.Etcd)}
	for _, h := range inv.Hosts {
		line := describe(h) + " sudo:" + h.SSH.SudoPassword.Reveal()
		if h.SSH.Jump != nil {
			line += " via " + h.SSH.Jump.User
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines
}

func needAnsible(t *testing.T) {
	programs.Need(t, "ansible-inventory")
	t.Setenv("ANSIBLE_HOME", t.TempDir())
	t.Setenv("LC_ALL", "C.UTF-8")
}

func TestKubespray(t *testing.T) {
	needAnsible(t)
	want := []string{
		"[cp1 cp2 cp3] [w08-a w08-b w10-a w10-b] [cp1 cp2 cp3]",
		"bastion gate@192.0.2.250:2222 [] sudo:a # b",
		"cp1 ops@192.0.2.1:2222 [198.51.100.1] ~/.ssh/cluster sudo:a # b via gate",
		"cp2 admin@192.0.2.2:2222 [] ~/.ssh/cluster sudo:a # b via gate",
		"cp3 ops@cp3.example.com:22 [] ~/.ssh/cluster sudo:a # b via gate",
	}
	for _, worker := range []string{"w08-a", "w08-b", "w10-a", "w10-b"} {
		want = append(want, worker+" ops@"+worker+":2200 [] ~/.ssh/workers sudo:a # b via gate")
	}
	for _, path := range []string{"testdata/kubespray/inventory.ini", "testdata/kubespray/hosts.yaml"} {
		inv := load(t, path)
		diff := cmp.Diff(want, logins(inv))
		if diff != "" {
			t.Errorf("%s: %s", path, diff)
		}
		if len(inv.Warnings) > 0 || inv.Vars.Get("kubectl-cp/lb-host") != "lb1,lb2" {
			t.Errorf("%s: got the warnings %q and the settings %v", path, inv.Warnings, inv.Vars)
		}

		judge := newParser(path, filepath.Dir(path))
		judge.readAnsibleListing("the file")
		diff = cmp.Diff(logins(judge.inv), logins(inv))
		if diff != "" {
			t.Errorf("%s: ansible-inventory disagrees %v: %s", path, judge.Problems, diff)
		}
	}
}

func TestWhatOnlyAnsibleCanRead(t *testing.T) {
	needAnsible(t)
	dir := t.TempDir()
	t.Setenv("ANSIBLE_VAULT_PASSWORD_FILE", dir+"/password")
	sshtest.Write(t, dir+"/password", "#!/bin/sh\necho sesame\n")
	encrypt := exec.CommandContext(t.Context(), "ansible-vault", "encrypt", "--output", "-")
	encrypt.Stdin = strings.NewReader("secret: hunter2")
	vault := string(sshtest.Must(encrypt.Output()))
	sshtest.Write(t, dir+"/group_vars/all/vault.yml", vault)
	sshtest.Write(t, dir+"/host_vars/a.yml", "ansible_password: !vault |\n "+strings.ReplaceAll(vault, "\n", "\n "))
	sshtest.Write(t, dir+"/hosts", `[etcd]
a ansible_user="{{ 'OPS' | lower }}" ansible_become_password="{{ secret }}"`)
	got := logins(load(t, dir))[1]
	if got != "a ops@a:0 [] secret: hunter2 sudo:hunter2" {
		t.Errorf("got %s", got)
	}

	t.Setenv("PATH", "")
	_, err := Load(dir)
	wantProblem(t, err, "cannot read the encrypted file "+dir+"/group_vars/all/vault.yml; that takes Ansible")
	_ = os.RemoveAll(dir + "/group_vars")
	_, err = Load(dir)
	wantProblem(t, err, "host_vars/a.yml:1: ansible_password is a template or a vault value")
}

func TestInventoryScript(t *testing.T) {
	needAnsible(t)
	file := t.TempDir() + "/script"
	sshtest.Write(t, file, `#!/bin/sh
echo '{"etcd": {"hosts": ["a"]}, "_meta": {"hostvars": {"a": {"ansible_port": 2222}}}}'`)
	got := logins(load(t, file))
	if !slices.Equal(got, []string{"[] [] [a]", "a @a:2222 [] sudo:"}) {
		t.Errorf("got %q", got)
	}
}

func TestSSHArguments(t *testing.T) {
	inv := mustParse(t, `[etcd]
a ansible_host="{{ inventory_hostname }}.{{domain}}"
[other]
b ansible_host="{{ not | ours }}"
[all:vars]
domain=example.com
ansible_ssh_common_args='-C -o ProxyCommand="ssh -W %h:%p gate" -oCompression=no -J x -F ssh.cfg'`)
	target := inv.Hosts[0].SSH
	got := fmt.Sprintf("%s %q %s", target.Address, target.Options, target.ConfigFile)
	if got != `a.example.com ["ProxyCommand=ssh -W %h:%p gate" "Compression=no" "ProxyJump=x"] ssh.cfg` {
		t.Errorf("got %s", got)
	}
}

func TestKubesprayEdits(t *testing.T) {
	inv := load(t, "testdata/kubespray/inventory.ini")
	inv.Path = "f"
	hosts := []string{"cp2", "cp3", "cp4"}
	got := fmt.Sprint(inv.Edits(ControlPlane, hosts), inv.Edits(Etcd, hosts, ControlPlane))
	want := "[f:7: add cp4 to the hosts of the group kube-master " +
		"f:8: replace cp[1:3] with cp2, cp3 in the group kube-master] []"
	if got != want {
		t.Errorf("got %s", got)
	}
}
