package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// maxFileBytes is as much as a Secret holds, which is where Cluster API keeps such a file.
const maxFileBytes = 1 << 20

var flagName = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`)

func componentWord(component string) string { return strings.TrimPrefix(component, "kube-") }

func componentWords() []string {
	var words []string
	for _, component := range maint.Components() {
		words = append(words, componentWord(component))
	}
	return words
}

func parseComponent(word string) (string, error) {
	i := slices.Index(componentWords(), componentWord(strings.TrimSpace(word)))
	if i < 0 {
		return "", usagef("%.40q is not a component; there are %s", word, strings.Join(componentWords(), ", "))
	}
	return maint.Components()[i], nil
}

func compareComponents(a, b string) int {
	return cmp.Compare(slices.Index(maint.Components(), a), slices.Index(maint.Components(), b))
}

func parseComponents(words []string, given bool) ([]string, error) {
	if given && len(words) == 0 {
		return nil, usagef("--component has an empty name")
	}
	var components []string
	for _, word := range words {
		component, err := parseComponent(word)
		if err != nil {
			return nil, usagef("--component: %w", err)
		}
		components = append(components, component)
	}
	slices.SortFunc(components, compareComponents)
	return slices.Compact(components), nil
}

// setting is one --set or --unset.
type setting struct {
	component string
	flag      cluster.Flag
}

func parseSetting(option, text string) (setting, error) {
	name, value, hasValue := strings.Cut(text, "=")
	word, flag, hasFlag := strings.Cut(strings.TrimSpace(name), ".")
	s := setting{flag: cluster.Flag{Name: strings.TrimPrefix(flag, "--")}}
	var err error
	s.component, err = parseComponent(word)
	switch {
	case option == "--set" && (!hasFlag || !hasValue):
		return s, usagef("--set: %.60q is not COMPONENT.FLAG=VALUE, as apiserver.event-ttl=2h is", name)
	case option == "--unset" && (!hasFlag || hasValue):
		return s, usagef("--unset: %.60q is not COMPONENT.FLAG, as apiserver.event-ttl is", text)
	case err != nil:
		return s, usagef("%s: %w", option, err)
	case !flagName.MatchString(s.flag.Name):
		return s, usagef("%s: %.60q is not the name of a flag, which has lower-case letters, digits and dashes",
			option, flag)
	case strings.ContainsFunc(value, unicode.IsControl) || !utf8.ValidString(value):
		return s, usagef("--set: the value of %s has a control character, or is not UTF-8", name)
	case hasValue:
		s.flag.Values = []string{value}
	}
	return s, nil
}

// parseChanges returns the changes in the order of the components, each with its flags in the order of their names.
func parseChanges(set, unset []string) ([]cluster.ComponentChange, error) {
	var settings []setting
	for i, text := range slices.Concat(set, unset) {
		option := "--set"
		if i >= len(set) {
			option = "--unset"
		}
		s, err := parseSetting(option, text)
		if err != nil {
			return nil, err
		}
		settings = append(settings, s)
	}
	slices.SortStableFunc(settings, func(a, b setting) int {
		return cmp.Or(compareComponents(a.component, b.component), cmp.Compare(a.flag.Name, b.flag.Name))
	})
	var changes []cluster.ComponentChange
	for _, s := range settings {
		if len(changes) == 0 || changes[len(changes)-1].Component != s.component {
			changes = append(changes, cluster.ComponentChange{Component: s.component})
		}
		err := addFlag(&changes[len(changes)-1], s.flag)
		if err != nil {
			return nil, err
		}
	}
	return changes, nil
}

func addFlag(change *cluster.ComponentChange, flag cluster.Flag) error {
	if len(change.Flags) == 0 || change.Flags[len(change.Flags)-1].Name != flag.Name {
		change.Flags = append(change.Flags, flag)
		return nil
	}
	earlier := &change.Flags[len(change.Flags)-1]
	name := componentWord(change.Component) + "." + flag.Name
	switch {
	case slices.Equal(earlier.Values, flag.Values):
	case len(flag.Values) == 0:
		return usagef("%s is both set and unset", name)
	case !maint.Repeatable(flag.Name):
		return usagef("%s is set twice; give a list as one value, with commas", name)
	default:
		earlier.Values = append(earlier.Values, flag.Values...)
	}
	return nil
}

// readLocalFiles returns the content of each LOCAL:REMOTE by its remote path.
func readLocalFiles(pairs []string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, pair := range pairs {
		at := strings.LastIndex(pair, ":/") // A path on Windows has a colon too.
		if at <= 0 {
			return nil, usagef("--file: %.80q is not LOCAL:REMOTE, where REMOTE is an absolute path", pair)
		}
		local, remote := pair[:at], pair[at+1:]
		isIn := func(dir string) bool { return strings.HasPrefix(remote+"/", dir+"/") }
		switch {
		case path.Clean(remote) != remote || remote == "/" || strings.ContainsFunc(remote, unicode.IsControl):
			return nil, usagef("--file: %.80q is not the plain path of a file", remote)
		case slices.ContainsFunc([]string{hostfacts.ManifestDir, "/proc", "/sys", "/dev", "/run", "/var/run"}, isIn):
			return nil, usagef("--file: %s would be run as a pod, or would not outlast a reboot", remote)
		case files[remote] != nil:
			return nil, usagef("--file: %s is given twice", remote)
		}
		content, err := readLocalFile(local)
		if err != nil {
			return nil, usagef("--file: %w", err)
		}
		files[remote] = content
	}
	return files, nil
}

func readLocalFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(content) == 0:
		return nil, usagef("%s is empty", name)
	case len(content) > maxFileBytes:
		return nil, usagef("%s is larger than 1 MiB", name)
	}
	return content, nil
}

// completeSettings completes a component and its dot, and then the flags that the component has now.
func (x *connectionFlags) completeSettings(suffix string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		directive := cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		word, _, hasComponent := strings.Cut(typed, ".")
		if !hasComponent {
			var choices []string
			for _, word := range componentWords() {
				if strings.HasPrefix(word, typed) {
					choices = append(choices, word+".")
				}
			}
			return choices, directive
		}
		choices, _ := x.completer(flagNamesOf(word, suffix), false)(command, args, typed)
		return choices, directive
	}
}

func flagNamesOf(word, suffix string) lister {
	return func(ctx context.Context, s *session) (names []string) {
		component, err := parseComponent(word)
		connectOnly := operation.View{ConnectOnly: true}
		if err != nil || s.ContextAPI == nil || s.resolveNamed(ctx) != nil || s.Observe(ctx, connectOnly).API != nil {
			return nil
		}
		options := metav1.ListOptions{LabelSelector: "component=" + component, ResourceVersion: "0"}
		pods, err := s.API.Conn().CoreV1().Pods(metav1.NamespaceSystem).List(ctx, options)
		if err != nil {
			return nil
		}
		for _, pod := range pods.Items {
			for name := range nodetemplate.ParseFlags(pod.Spec.Containers[0].Command) {
				names = append(names, word+"."+name+suffix)
			}
		}
		return names
	}
}

func (x *connectionFlags) addMaintenanceCompletions(command *cobra.Command) {
	for name, complete := range map[string]cobra.CompletionFunc{
		"set":       x.completeSettings("="),
		"unset":     x.completeSettings(""),
		"component": cobra.FixedCompletions(componentWords(), cobra.ShellCompDirectiveNoFileComp),
		"run":       cobra.NoFileCompletions,
	} {
		_ = command.RegisterFlagCompletionFunc(name, complete) // It fails only for a flag that has one.
	}
}
