package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/spf13/pflag"
)

func TestTheReferenceIsWhatTheCodeSays(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Commands\n\n`make docs` writes this page from the code. Through clusterctl, " +
		"`kubectl cp-VERB` is `clusterctl cp VERB`.\n")
	// What nearly every command has is listed once, at the end.
	shared, plain := pflag.NewFlagSet("", pflag.ContinueOnError), (&app{}).listingCommand("", "", nil)
	plain.Flags().SortFlags, shared.SortFlags = false, false
	plain.Flags().VisitAll(func(flag *pflag.Flag) {
		if groupOf(flag) != kubectlFlags {
			shared.AddFlag(flag)
		}
	})
	for _, command := range everyCommand() {
		own := pflag.NewFlagSet("", pflag.ContinueOnError)
		command.Flags().SortFlags, own.SortFlags = false, false
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			same := shared.Lookup(flag.Name)
			if groupOf(flag) != kubectlFlags && (same == nil || same.Usage != flag.Usage) {
				own.AddFlag(flag)
			}
		})
		fmt.Fprintf(&page, "\n## %s\n\n%s\n", strings.TrimSuffix(command.UseLine(), " [flags]"),
			cmp.Or(command.Long, command.Short+"."))
		if own.HasAvailableFlags() {
			fmt.Fprintf(&page, "\n```\n%s```\n", own.FlagUsagesWrapped(120))
		}
	}
	fmt.Fprintf(&page, "\n## Shared flags\n\n"+
		"All but `guard`, `install`, `backup list` and `backup verify` take these.\n"+
		"They take kubectl's connection flags too, as does `guard`.\n\n```\n%s```\n", shared.FlagUsagesWrapped(120))
	upToDate(t, "../../docs/commands.md", page.String())
}

var (
	// A command line stands in a block or between backticks, up to a comment or a pipe.
	commandLine = regexp.MustCompile("(?m)(?:^ *|\\$ |`)kubectl cp-([a-z]+)([^`#|>\n]*)")
	shellWord   = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)
	// Capitals stand for a value of the reader's own.
	placeholder = regexp.MustCompile(`^(N|NODE|MEMBER|FILE|CLUSTER|HOST|ID)$`)
	pageLink    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]+))?\)`)
)

func manual(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../../docs/*.md")
	guides, _ := filepath.Glob("../../docs/guides/*.md")
	pages := map[string]string{}
	for _, path := range slices.Concat(paths, guides, []string{"../../README.md", "../../CHANGELOG.md"}) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[filepath.Clean(path)] = string(text)
	}
	return pages
}

func TestEveryExampleParses(t *testing.T) {
	pages, count := manual(t), 0
	for _, command := range everyCommand() {
		pages["the help of "+command.CommandPath()] = command.Example
	}
	for place, text := range pages {
		for _, match := range commandLine.FindAllStringSubmatch(text, -1) {
			root, words := (&app{prefix: "kubectl cp-"}).rootCommand(match[1]), shellWord.FindAllString(match[2], -1)
			for i := range words {
				words[i] = placeholder.ReplaceAllString(strings.Trim(words[i], `"'`), "1")
			}
			root.InitDefaultHelpFlag()
			command, flags, err := root.Find(words)
			if err == nil {
				err = command.ParseFlags(flags)
			}
			args := command.Flags().Args()
			if err == nil && len(args) > 0 {
				err = command.ValidateArgs(args)
			}
			count++
			if err != nil || root.Name() != match[1] {
				t.Errorf("%s: %s: %v", place, match[0], err)
			}
		}
	}
	if count < 50 {
		t.Errorf("only %d examples were found", count)
	}
}

func TestNoLineOfTheManualIsOver120Columns(t *testing.T) {
	for path, text := range manual(t) {
		for i, line := range strings.Split(text, "\n") {
			if utf8.RuneCountInString(line) > 120 {
				t.Errorf("%s:%d is too long", path, i+1)
			}
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := manual(t)
	for path, text := range pages {
		for _, match := range pageLink.FindAllStringSubmatch(text, -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(match[1], filepath.Base(path)))
			anchors := strings.NewReplacer(" ", "-", ".", "", ",", "", "`", "").Replace(strings.ToLower(pages[target]))
			_, err := os.Stat(target)
			if err != nil || match[2] != "" && !strings.Contains(anchors, "#-"+match[2]+"\n") {
				t.Errorf("%s: %s leads nowhere", path, match[0])
			}
		}
	}
}
