package inventory

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/google/shlex"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// Each setting has several names. Ansible prefers them in this order.
const (
	addressVariables      = "ansible_ssh_host ansible_host"
	portVariables         = "ansible_ssh_port ansible_port"
	userVariables         = "ansible_ssh_user ansible_user"
	passwordVariables     = "ansible_ssh_password ansible_ssh_pass ansible_password"
	keyVariables          = "ansible_ssh_private_key ansible_private_key"
	keyPathVariables      = "ansible_ssh_private_key_file ansible_private_key_file"
	sudoPasswordVariables = "ansible_sudo_pass ansible_become_pass ansible_become_password"
	sshArgsVariables      = "ansible_ssh_args ansible_ssh_common_args ansible_ssh_extra_args"
)

// connectionVariables lists every variable that says how to reach a host.
func connectionVariables() []string {
	return strings.Fields(strings.Join([]string{
		addressVariables, portVariables, userVariables, passwordVariables, keyVariables, keyPathVariables,
		sudoPasswordVariables, sshArgsVariables, "ansible_connection ansible_become_method ip ip6",
	}, " "))
}

// bastion returns the host that Kubespray would jump through, or "".
func (a *ansibleReader) bastion() string {
	if a.hasHost("bastion") {
		return "bastion"
	}
	return cmp.Or(a.inv.resolve("bastion")...)
}

func (a *ansibleReader) readHosts(scopes map[string]scope) {
	bastion := a.bastion()
	inUse := a.inv.hostsWithRole().Insert(bastion)
	for i := range a.inv.Hosts {
		h := &a.inv.Hosts[i]
		problemsBefore := len(a.Problems)
		a.readHost(h, scopes[h.Name])
		// An inventory may describe a whole company. What is wrong with its other machines does not concern us.
		if !inUse.Has(h.Name) && len(a.Problems) > problemsBefore {
			a.Problems = a.Problems[:problemsBefore]
			h.SSH = host.Target{}
		}
	}
	if jump, ok := a.inv.Host(bastion); ok {
		for i := range a.inv.Hosts {
			if a.inv.Hosts[i].Name != bastion {
				a.inv.Hosts[i].SSH.Jump = &jump.SSH
			}
		}
	}
	a.readSettings(scopes[cmp.Or(slices.Concat(a.inv.ControlPlane, a.inv.Etcd)...)])
}

var trailingComment = regexp.MustCompile(`\s[#;]`)

// setting returns the first of the variables that is set.
func (a *ansibleReader) setting(s scope, names string) setting {
	for name := range strings.FieldsSeq(names) {
		v := s.lookUp(name)
		if v.value == nil {
			continue
		}
		found := setting{name, v.value}
		if v.file != "" {
			// A problem's line is one of the inventory file, so this line goes into the name.
			found = setting{position(v.file, v.value.Line) + ": " + name, new(*v.value)}
			found.value.Line = 0
		}
		if v.needsRendering() {
			a.reject(found, "is a template or a vault value, and could not be rendered; "+ansibleHint)
			break
		}
		isFreeText := strings.Contains(name, "_pass") || strings.HasSuffix(name, "_args")
		if !isFreeText && trailingComment.MatchString(v.text()) {
			a.reject(found, "is followed by a comment, which Ansible reads as part of the value")
			break
		}
		return found
	}
	return setting{name: strings.Fields(names)[0]}
}

func (a *ansibleReader) readHost(h *Host, s scope) {
	get := func(names string) setting { return a.setting(s, names) }
	h.InternalAddresses = slices.Concat(a.internalAddresses(get("ip")), a.internalAddresses(get("ip6")))
	connection := get("ansible_connection")
	connectionType := strings.TrimPrefix(a.text(connection), "ansible.builtin.")
	if !slices.Contains([]string{"", "ssh", "smart", "paramiko", "paramiko_ssh", "local"}, connectionType) {
		a.notSSH[h.Name] = connection.value.Line
		return
	}
	h.SSH = a.readSSH(sshSettings{
		address:  get(addressVariables),
		port:     get(portVariables),
		user:     get(userVariables),
		password: get(passwordVariables),
		key:      get(keyVariables),
		keyPath:  get(keyPathVariables),
	})
	h.SSH.Address = cmp.Or(h.SSH.Address, h.Name)
	h.SSH.Local = connectionType == "local"
	h.SSH.DefaultToLocalUser = true
	h.SSH.SudoPassword = a.secret(get(sudoPasswordVariables))
	method := get("ansible_become_method")
	methodName := strings.TrimPrefix(a.text(method), "ansible.builtin.")
	if methodName != "" && methodName != "sudo" && h.SSH.User != "root" {
		a.reject(method, "must be sudo, unless the user is root")
	}
	for name := range strings.FieldsSeq(sshArgsVariables) {
		a.readSSHArguments(&h.SSH, get(name))
	}
}

// readSSHArguments takes the options that say how to reach a host from arguments for ssh.
func (a *ansibleReader) readSSHArguments(target *host.Target, s setting) {
	words, err := shlex.Split(a.text(s))
	if err != nil {
		a.reject(s, "has a quotation mark that is not closed")
	}
	for len(words) > 0 {
		flag, value := words[0][:min(2, len(words[0]))], words[0][min(2, len(words[0])):]
		words = words[1:]
		if slices.Contains([]string{"-C", "-q", "-A", "-a", "-t", "-T", "-v", "-x", "-X", "-4", "-6"}, flag) {
			continue
		}
		if value == "" && len(words) > 0 {
			value = words[0]
			words = words[1:]
		}
		switch flag {
		case "-o":
			target.Options = append(target.Options, value)
		case "-J":
			target.Options = append(target.Options, "ProxyJump="+value)
		case "-i":
			target.PrivateKeyPath = cmp.Or(target.PrivateKeyPath, a.localPath(value))
		case "-F":
			target.ConfigFile = a.localPath(value)
		default:
			a.reject(s, "has an argument other than -o, -J, -i and -F; write it as -o KEYWORD=VALUE")
		}
	}
}
