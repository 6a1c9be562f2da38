package nodetemplate

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// argument is a flag with its value, or a positional argument.
type argument struct {
	// flag has no dashes, and is empty for a positional argument.
	flag, value string
	// words are those of the command line that make it up.
	words []string
}

func parseArguments(words []string) []argument {
	var arguments []argument
	for i := 0; i < len(words); i++ {
		if !strings.HasPrefix(words[i], "-") {
			arguments = append(arguments, argument{value: words[i], words: words[i : i+1]})
			continue
		}
		start := i
		flag, value, hasValue := strings.Cut(strings.TrimLeft(words[i], "-"), "=")
		valueFollows := !hasValue && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-")
		switch {
		case valueFollows:
			i++
			value = words[i]
		case !hasValue:
			value = "true"
		}
		arguments = append(arguments, argument{flag: flag, value: value, words: words[start : i+1]})
	}
	return arguments
}

func argumentsOf(container *corev1.Container) []argument {
	return parseArguments(slices.Concat(container.Command, container.Args))
}

// ParseFlags returns the last value of each flag on a command line, by its name without dashes.
func ParseFlags(words []string) map[string]string {
	flags := map[string]string{}
	for _, arg := range parseArguments(words) {
		if arg.flag != "" {
			flags[arg.flag] = arg.value
		}
	}
	return flags
}

func removeArguments(container *corev1.Container, unwanted func(argument) bool) {
	for _, words := range []*[]string{&container.Command, &container.Args} {
		var kept []string
		for _, arg := range parseArguments(*words) {
			if !unwanted(arg) {
				kept = append(kept, arg.words...)
			}
		}
		*words = kept
	}
}

func removeFlags(container *corev1.Container, names ...string) {
	removeArguments(container, func(arg argument) bool { return slices.Contains(names, arg.flag) })
}

func setFlag(container *corev1.Container, name, value string) {
	removeFlags(container, name)
	container.Command = append(container.Command, "--"+name+"="+value)
}
