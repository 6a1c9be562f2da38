package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// hostsFromNodes is the value of a bare --ssh.
const hostsFromNodes = "all-nodes"

// sshFlags say which hosts to reach without an inventory, and how to log in.
type sshFlags struct {
	hosts                     []string
	user, keyFile, configFile string
}

func (f *sshFlags) addFlags(flags *pflag.FlagSet) {
	commonFlags.add(flags, func(flags *pflag.FlagSet) {
		flags.StringSliceVar(&f.hosts, "ssh", nil,
			"Reach the cluster's Nodes over SSH, with no inventory; --ssh=`HOSTS` names them if the API is down")
		flags.Lookup("ssh").NoOptDefVal = hostsFromNodes
	})
	accessFlags.add(flags, f.addLoginFlags)
}

func (f *sshFlags) addLoginFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.user, "ssh-user", "", "Log in as this `USER`, where the inventory names none")
	flags.StringVar(&f.keyFile, "ssh-key", "", "Log in with this private key `FILE`, where the inventory names none")
	flags.StringVar(&f.configFile, "ssh-config", "", "Read this `FILE` rather than ~/.ssh/config, as ssh -F does")
}

func (f *sshFlags) enabled() bool { return len(f.hosts) > 0 }

// named returns the hosts that the flag lists.
func (f *sshFlags) named() []string {
	return slices.DeleteFunc(slices.Clone(f.hosts), func(name string) bool { return name == hostsFromNodes })
}

// argument returns the flag as it is typed. Its value must follow an equals sign.
func (f *sshFlags) argument() string {
	if len(f.named()) == 0 {
		return "--ssh"
	}
	return "--ssh=" + health.ShellQuote(strings.Join(f.named(), ","))
}

func (x *connectionFlags) validateSSH() error {
	switch {
	case x.flags.Changed("ssh") && !x.ssh.enabled():
		return usagef("--ssh= names no host")
	case x.ssh.enabled() && x.capiCluster != "" && x.flags.Lookup("ssh").Annotations[sshToMachines] == nil:
		return usagef("--ssh does not go with the Cluster %q; to name hosts, write --ssh=HOST,...", x.capiCluster)
	case x.ssh.enabled() && x.inventory != "":
		return usagef("give --ssh or -i, not both")
	case !transport.IsValidUser(x.ssh.user):
		return usagef("--ssh-user is not a valid user name")
	}
	for _, flag := range []string{"ssh-key", "ssh-config"} {
		// A shell does not expand ~ after --flag=, but the transport does.
		file, _ := x.flags.GetString(flag)
		_, err := os.Stat(file)
		if x.flags.Changed(flag) && err != nil && !strings.HasPrefix(file, "~/") {
			return usagef("--%s must be the path of a file that exists", flag)
		}
	}
	return nil
}

// loadHosts sets Hosts from -i or --ssh, and contacts nothing.
func (s *session) loadHosts() error {
	hosts := &inventory.Inventory{Format: inventory.Discovered}
	if s.inventory != "" {
		loaded, err := inventory.Load(s.inventory)
		if err != nil {
			return err
		}
		hosts = loaded
	} else if !s.ssh.enabled() {
		return nil
	}
	for _, warning := range hosts.Warnings {
		s.warn(warning)
	}
	s.Hosts = &inventory.Connections{
		Inventory: hosts, Pool: s.SSH, DefaultUser: s.ssh.user, DefaultKeyFile: s.ssh.keyFile,
	}
	_, err := s.Hosts.Include(s.ssh.named())
	if err != nil {
		return fmt.Errorf("--ssh: %w", err)
	}
	return nil
}

// warn is silent during completion.
func (x *connectionFlags) warn(message string) {
	if !x.completing {
		x.Notify("Warning: " + message)
	}
}

// withLoginDefaults is for a host that is in no inventory.
func (f *sshFlags) withLoginDefaults(target host.Target) host.Target {
	target.User = cmp.Or(target.User, f.user)
	target.PrivateKeyPath = f.keyFile
	target.DefaultToLocalUser = f.enabled()
	return target
}
