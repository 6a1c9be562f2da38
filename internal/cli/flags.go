package cli

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// connectionFlags say which cluster is meant and how to reach it. Every command has them.
type connectionFlags struct {
	*app
	flags  *pflag.FlagSet
	kube   *genericclioptions.ConfigFlags
	format ui.Format

	capiCluster string

	inventory, knownHosts string
	acceptNewHostKeys     bool
	ssh                   sshFlags
	// completing is true while a shell asks for completions, which must neither print nor prompt.
	completing bool

	etcdCA, etcdCert, etcdKey string
	etcdEndpoints             []string

	probeTimeout time.Duration
}

func (a *app) addConnectionFlags(command *cobra.Command, moreFormats ...ui.Format) *connectionFlags {
	flags := command.Flags()
	x := a.addKubectlFlags(command)
	formats := oneOf(&x.format, append([]ui.Format{ui.Table, ui.Wide, ui.JSON, ui.YAML}, moreFormats...)...)
	commonFlags.add(flags, func(flags *pflag.FlagSet) {
		flags.VarP(formats, "output", "o", "Output `FORMAT`: "+formats.words())
		flags.StringVarP(&x.inventory, "inventory", "i", "",
			"Reach the hosts of this Ansible or KubeKey inventory `FILE` over SSH [$KUBECTL_CP_INVENTORY]")
	})
	flags.StringVar(&x.capiCluster, "capi-cluster", "", "The Cluster API `CLUSTER` to work on")
	x.ssh.addFlags(flags)
	accessFlags.add(flags, x.addAccessFlags)
	x.addCompletions(command)
	return x
}

func (x *connectionFlags) addAccessFlags(flags *pflag.FlagSet) {
	flags.StringVar(&x.knownHosts, "known-hosts", "",
		"Check host keys against this `FILE` rather than ~/.ssh/known_hosts")
	flags.BoolVar(&x.acceptNewHostKeys, "accept-new-host-keys", false, "Record the keys of unknown hosts")
	flags.StringVar(&x.etcdCA, "etcd-cacert", "", "etcd's CA certificate `FILE` [$ETCDCTL_CACERT]")
	flags.StringVar(&x.etcdCert, "etcd-cert", "", "An etcd client certificate `FILE` [$ETCDCTL_CERT]")
	flags.StringVar(&x.etcdKey, "etcd-key", "", "The client certificate's key `FILE` [$ETCDCTL_KEY]")
	flags.StringSliceVar(&x.etcdEndpoints, "etcd-endpoints", nil,
		"Ask etcd directly at these `URLS` [$ETCDCTL_ENDPOINTS]")
	addBalancerFlags(flags)
	flags.DurationVar(&x.probeTimeout, "probe-timeout", clients.DefaultTimeout, "How long each probe may take")
}

// addKubectlFlags has only kubectl's own flags.
func (a *app) addKubectlFlags(command *cobra.Command) *connectionFlags {
	flags := command.Flags()
	x := &connectionFlags{app: a, flags: flags, kube: genericclioptions.NewConfigFlags(false)}
	kubectlFlags.add(flags, x.kube.AddFlags)
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "kubeconfig-context" { // clusterctl's spelling.
			name = "context"
		}
		return pflag.NormalizedName(name)
	})
	return x
}

func (a *app) getenv(name string) string {
	for _, entry := range slices.Backward(a.Env) {
		value, ok := strings.CutPrefix(entry, name+"=")
		if ok {
			return value
		}
	}
	return ""
}

// complete takes the CLUSTER argument, and fills in from the environment what no flag gave.
func (x *connectionFlags) complete(args []string) error {
	if len(args) > 0 {
		if x.capiCluster != "" && x.capiCluster != args[0] {
			return usagef("two Clusters are named: %q and --capi-cluster %q", args[0], x.capiCluster)
		}
		x.capiCluster = args[0]
		if args[0] == "" {
			return usagef("the Cluster's name is empty")
		}
	}
	if err := x.validateSSH(); err != nil {
		return err
	}
	switch {
	case x.probeTimeout <= 0:
		return usagef("--probe-timeout must be above zero")
	case x.capiCluster != "" && x.inventory != "":
		return usagef("an inventory is for clusters that Cluster API does not manage; give CLUSTER or -i, not both")
	case x.capiCluster != "": // The environment describes the cluster at hand, not one that it manages.
		return nil
	}
	if !x.ssh.enabled() {
		x.inventory = cmp.Or(x.inventory, x.getenv("KUBECTL_CP_INVENTORY"))
	}
	x.etcdCA = cmp.Or(x.etcdCA, x.getenv("ETCDCTL_CACERT"))
	x.etcdCert = cmp.Or(x.etcdCert, x.getenv("ETCDCTL_CERT"))
	x.etcdKey = cmp.Or(x.etcdKey, x.getenv("ETCDCTL_KEY"))
	if len(x.etcdEndpoints) == 0 {
		x.etcdEndpoints = strings.FieldsFunc(x.getenv("ETCDCTL_ENDPOINTS"), func(r rune) bool { return r == ',' })
	}
	return nil
}

// refuseFlagsForOne is for a run that covers several clusters.
func (x *connectionFlags) refuseFlagsForOne(with string) error {
	forOne := []string{
		"inventory", "etcd-cacert", "etcd-cert", "etcd-key", "etcd-endpoints", "lb-host", "lb-backend", "lb-id",
		"lb-exec", "ssh",
	}
	for _, flag := range forOne {
		if x.flags.Changed(flag) {
			return usagef("--%s is for one cluster, and does not go with %s", flag, with)
		}
	}
	return nil
}

// hints formats commands that reach the same cluster in the same way. Flags that can hold a
// secret are left out.
func (x *connectionFlags) hints(target cluster.Target) health.Options {
	namespace, name := target.Namespace, target.Name
	return health.Options{Command: func(verb string) string {
		words := []string{x.prefix.of(verb)}
		if name != "" {
			if strings.Contains(verb, " ") { // Only the commands without subcommands take it as an argument.
				words = append(words, "--capi-cluster")
			}
			words = append(words, health.ShellQuote(name), "-n", health.ShellQuote(namespace))
		}
		if x.ssh.enabled() {
			words = append(words, x.ssh.argument())
		}
		flags := []string{
			"kubeconfig", "context", "inventory", "ssh-user", "ssh-key", "ssh-config", "known-hosts",
			"etcd-cacert", "etcd-cert", "etcd-key",
		}
		if !strings.HasPrefix(verb, "etcd") {
			flags = append(flags, balancerFlags()...)
		}
		for _, flag := range flags {
			if x.flags.Changed(flag) {
				words = append(words, "--"+flag, health.ShellQuote(x.flags.Lookup(flag).Value.String()))
			}
		}
		if x.flags.Changed("etcd-endpoints") {
			words = append(words, "--etcd-endpoints", health.ShellQuote(strings.Join(x.etcdEndpoints, ",")))
		}
		return strings.Join(words, " ")
	}}
}
