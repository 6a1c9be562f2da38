package lab

import (
	"context"
	"fmt"

	"k8s.io/client-go/tools/clientcmd"
)

const (
	bastionHost = "bastion"
	// SudoUser is the only user who can log in to the hosts of the KubesprayCluster profile.
	SudoUser = "deploy"
)

// SSHConfig returns the path of an ssh_config with which `ssh -F` reaches each of the profile's hosts, by its name or
// its address, and through the bastion if there is one.
func (l *Lab) SSHConfig() string { return l.path("ssh_config") }

func (l *Lab) writeSSHConfig() error {
	settings := object{
		"Hosts": l.Hosts(), "User": "root", "Bastion": "", "Key": l.SSHKey(), "KnownHosts": l.KnownHosts(),
	}
	if l.Host(bastionHost).Exists() {
		settings["User"] = SudoUser
		settings["Bastion"] = bastionHost
	}
	return renderTo(l.SSHConfig(), "ssh_config.tmpl", settings)
}

// restrictSSH moves the lab's key from root to SudoUser. Every host but the bastion gives that user sudo, and refuses
// SSH connections that do not come from the bastion.
func (h *Host) restrictSSH(ctx context.Context) error {
	const addUser = "useradd -m -p '*' -s /bin/bash %[1]s; mv /root/.ssh /home/%[1]s/; chown -R %[1]s: /home/%[1]s"
	if _, err := h.Shell(ctx, fmt.Sprintf(addUser, SudoUser)); err != nil {
		return err
	}
	if h.Name == bastionHost {
		return nil
	}
	const rule = SudoUser + " ALL=(ALL) NOPASSWD: ALL\n"
	if err := h.WriteFile("/etc/sudoers.d/"+SudoUser, []byte(rule), 0o440); err != nil {
		return err
	}
	bastion := h.lab.Host(bastionHost).Address
	err := h.install(unitDir+"ssh-firewall.service", 0o644, "kubespray/ssh-firewall.service.tmpl", bastion)
	if err != nil {
		return err
	}
	return h.enable(ctx, "ssh-firewall")
}

// PointKubeconfigAt makes the lab's kubeconfig name the apiserver on h. A profile with no balancer needs that before
// the node that the kubeconfig names is removed.
func (l *Lab) PointKubeconfigAt(h *Host) error {
	return copyKubeconfig(l.Kubeconfig(), l.Kubeconfig(), h.apiEndpoint())
}

func (h *Host) apiEndpoint() string { return fmt.Sprintf("%s:%d", h.Address, apiPort) }

// copyKubeconfig makes a copy whose server is at another host:port.
func copyKubeconfig(from, to, endpoint string) error {
	config, err := clientcmd.LoadFromFile(from)
	if err != nil {
		return err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + endpoint
	}
	content, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return writeFile(to, content, 0o600)
}
