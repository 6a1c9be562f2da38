package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
)

const (
	// completerPrefix, with a verb, names the program that kubectl asks for completions.
	completerPrefix = "kubectl_complete-cp_"
	// completionLimit is as long as anyone waits after a tab.
	completionLimit = 3 * time.Second
)

// lister lists what a word could be.
type lister func(context.Context, *session) []string

// addCompletions goes by the names in the command's usage line, and by its flags' names.
func (x *connectionFlags) addCompletions(command *cobra.Command) {
	command.ValidArgsFunction = cobra.NoFileCompletions
	for word, names := range map[string]lister{"CLUSTER": clusterNames, "NODE": controlPlaneNames,
		"MEMBER": memberNames} {
		_, argument, _ := strings.Cut(command.Use, " ")
		if strings.HasPrefix(strings.TrimPrefix(argument, "["), word) {
			if command.HasSubCommands() { // Only cp-drain has both, and it takes any node.
				names = nodeNames
			}
			command.ValidArgsFunction = x.completer(names, true)
		}
	}
	if strings.Contains(command.Use, "FILE") {
		command.ValidArgsFunction = nil
	}
	for name, names := range map[string]lister{
		"capi-cluster": clusterNames, "remove": leaverNames, "node": machineNamesOf, "lb-host": hostNames,
		"context": contextNames, "namespace": namespaceNames, "add": hostNames, "like": controlPlaneNames,
		"from":   memberNames,
		"fenced": hostNames, "onto": hostNames, "etcd-onto": hostNames,
	} {
		if command.Flags().Lookup(name) != nil {
			_ = command.RegisterFlagCompletionFunc(name,
				x.completer(names, false)) // It fails only for a flag that has one.
		}
	}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		choice, ok := flag.Value.(interface{ words() string })
		if ok {
			_ = command.RegisterFlagCompletionFunc(flag.Name,
				cobra.FixedCompletions(strings.Split(choice.words(), ", "), cobra.ShellCompDirectiveNoFileComp))
		}
	})
}

// completer keeps silent about whatever goes wrong, and completes the last name of a list with commas.
func (x *connectionFlags) completer(names lister, isArgument bool) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if isArgument && len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		if !strings.Contains(command.Use, "[CLUSTER]") {
			args = nil
		}
		x.completing = true
		x.acceptNewHostKeys = false // A tab changes nothing.
		s, err := x.open(args)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer s.Close()
		ctx, cancel := context.WithTimeout(command.Context(), completionLimit)
		defer cancel()
		var choices []string
		before := typed[:strings.LastIndexByte(typed, ',')+1]
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names(ctx, s)))) {
			if name != "" && name == ui.Clean(name) && strings.HasPrefix(before+name, typed) &&
				!slices.Contains(strings.Split(before, ","), name) {
				choices = append(choices, before+name)
			}
		}
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
}

func clusterNames(ctx context.Context, s *session) (names []string) {
	clusters, _ := s.listClusters(ctx, false, "")
	for _, c := range clusters {
		names = append(names, c.Name)
	}
	return names
}

func contextNames(_ context.Context, s *session) []string {
	config, _ := s.kube.ToRawKubeConfigLoader().RawConfig()
	return slices.Collect(maps.Keys(config.Contexts))
}

func namespaceNames(ctx context.Context, s *session) (names []string) {
	if s.ContextAPI == nil {
		return nil
	}
	list, err := s.ContextAPI.Conn().CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err == nil {
		for _, namespace := range list.Items {
			names = append(names, namespace.Name)
		}
	}
	return names
}

func hostNames(_ context.Context, s *session) (names []string) {
	if s.Hosts != nil {
		for _, host := range s.Hosts.Inventory.Hosts {
			names = append(names, host.Name)
		}
	}
	return names
}

func (s *session) listNodes(ctx context.Context, selector string) (names []string) {
	connectOnly := operation.View{ConnectOnly: true}
	if s.ContextAPI == nil || s.resolveNamed(ctx) != nil || s.Observe(ctx, connectOnly).API != nil {
		return nil
	}
	list, err := s.API.Conn().CoreV1().Nodes().List(ctx, metav1.ListOptions{
		LabelSelector: selector, ResourceVersion: "0",
	})
	if err == nil {
		for _, node := range list.Items {
			names = append(names, node.Name)
		}
	}
	return names
}

func nodeNames(ctx context.Context, s *session) []string { return s.listNodes(ctx, "") }

func controlPlaneNames(ctx context.Context, s *session) []string {
	return s.listNodes(ctx, kube.ControlPlaneRole)
}

func leaverNames(ctx context.Context, s *session) []string {
	external, _ := s.flags.GetBool("etcd")
	if external && s.inventory != "" {
		return s.Hosts.Inventory.Etcd
	}
	if external {
		return memberNames(ctx, s)
	}
	if s.Hosts == nil && s.capiCluster == "" {
		// A management cluster's own nodes are not what is meant, but any other cluster's are.
		_, err := s.management(ctx)
		if err == nil && s.resolveForChange(ctx) != nil {
			return nil
		}
	}
	return controlPlaneNames(ctx, s)
}

func machineNamesOf(ctx context.Context, s *session) (names []string) {
	if reboots, _ := s.flags.GetBool("reboot"); reboots {
		return nodeNames(ctx, s)
	}
	if s.Hosts != nil {
		return controlPlaneNames(ctx, s)
	}
	management, err := s.management(ctx)
	if err != nil {
		return controlPlaneNames(ctx, s)
	}
	clusters, _ := management.ListGroups(ctx, s.Namespace, "")
	for _, h := range clusters {
		for _, group := range h.Groups {
			for _, m := range group.Machines {
				if cmp.Or(s.capiCluster, h.Name) == h.Name {
					names = append(names, cmp.Or(m.Node, m.Name))
				}
			}
		}
	}
	return names
}

func memberNames(ctx context.Context, s *session) (names []string) {
	s.Timeout = completionLimit / 2
	if s.resolveNamed(ctx) != nil {
		return nil
	}
	for _, member := range s.Observe(ctx, operation.View{SkipBalancer: true}).Membership().Members {
		names = append(names, member.DisplayName())
	}
	return names
}
