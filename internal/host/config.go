package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kevinburke/ssh_config"
)

const maxIncludeDepth = 16

// hostConfig is what ssh_config(5) says about one host.
//
// The library rejects a whole file for one Match that it does not know, and
// resolves Include against the real home. So it is given a line at a time, and
// the blocks are followed here.
type hostConfig struct {
	home, alias, user string

	// values holds the first value of each keyword, which is the one that counts.
	values        map[string]string
	identityFiles []string
	// ignored describes lines that might apply, but could not be used.
	ignored []string
}

// applies is whether a block is for this host. Blocks nest by taking the least.
type applies int

const (
	never applies = iota
	perhaps
	always
)

func (c *hostConfig) read(file string, outer applies, depth int) error {
	if depth > maxIncludeDepth {
		return fmt.Errorf("%s: Include is nested more than %d deep", file, maxIncludeDepth)
	}
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	block := outer
	for i, line := range strings.Split(strings.TrimPrefix(string(data), "\ufeff"), "\n") {
		where := fmt.Sprintf("%s:%d", file, i+1)
		keyword, value, ok := parseDirective(line)
		switch {
		case keyword == "host":
			block = min(outer, matchPatterns(fields(value), c.alias))
		case keyword == "match":
			block = min(outer, c.match(fields(value)))
		case block == never:
		case keyword == "include":
			if err := c.include(fields(value), block, depth); err != nil {
				return err
			}
		case !isUsed(keyword) || c.isSet(keyword):
		case !ok:
			c.ignored = append(c.ignored, fmt.Sprintf("%s: ignored %s, whose value cannot be read", where, keyword))
		case block == perhaps:
			c.ignored = append(c.ignored, fmt.Sprintf("%s: ignored %s, because its Match condition is not supported", where, keyword))
		case keyword == "identityfile":
			c.identityFiles = append(c.identityFiles, unquote(value))
		default:
			c.values[keyword] = value
		}
	}
	return nil
}

func (c *hostConfig) get(keyword string) string { return unquote(c.values[keyword]) }

func (c *hostConfig) isSet(keyword string) bool {
	if keyword == "proxyjump" || keyword == "proxycommand" {
		// These two compete: the first of either wins.
		return c.values["proxyjump"]+c.values["proxycommand"] != ""
	}
	return c.values[keyword] != ""
}

func isUsed(keyword string) bool {
	return slices.Contains([]string{
		"hostname", "user", "port", "identityfile", "identitiesonly", "identityagent",
		"userknownhostsfile", "hostkeyalias", "proxyjump", "proxycommand",
	}, keyword)
}

func (c *hostConfig) include(patterns []string, block applies, depth int) error {
	for _, pattern := range patterns {
		pattern = expandHome(pattern, c.home)
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(c.home, ".ssh", pattern)
		}
		files, err := filepath.Glob(pattern)
		if err != nil {
			return fmt.Errorf("the Include of %s: %w", pattern, err)
		}
		for _, file := range files {
			if info, err := os.Stat(file); err == nil && info.IsDir() {
				continue
			}
			if err := c.read(file, block, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *hostConfig) hostName() string {
	return strings.ReplaceAll(cmp.Or(c.get("hostname"), "%h"), "%h", c.alias)
}

// match evaluates the conditions that need no program to be run.
func (c *hostConfig) match(words []string) applies {
	result := always
	for i := 0; i < len(words); i++ {
		condition, negated := strings.CutPrefix(strings.ToLower(words[i]), "!")
		outcome := perhaps
		switch {
		case condition == "all":
			outcome = always
		case condition == "final" || condition == "canonical" || strings.Contains(condition, "="):
		case i+1 < len(words):
			i++
			subject := map[string]string{
				"host": c.hostName(), "originalhost": c.alias,
				"user": cmp.Or(c.user, c.get("user")), "localuser": localUser(),
			}[condition]
			if subject != "" {
				outcome = matchPatterns(strings.Split(words[i], ","), subject)
			}
		}
		if negated {
			outcome = always - outcome
		}
		result = min(result, outcome)
	}
	return result
}

func matchPatterns(patterns []string, subject string) applies {
	var host ssh_config.Host
	for _, text := range patterns {
		if pattern, err := ssh_config.NewPattern(text); err == nil {
			host.Patterns = append(host.Patterns, pattern)
		}
	}
	if host.Matches(subject) {
		return always
	}
	return never
}

// parseDirective returns a line's keyword in lower case, and its value with
// the quotes still on.
func parseDirective(line string) (keyword, value string, ok bool) {
	line = strings.TrimSpace(line)
	end := strings.IndexAny(line, " \t=")
	if end < 0 {
		return strings.ToLower(line), "", false
	}
	keyword = strings.ToLower(line[:end])
	// Under a neutral keyword, the library reads the value without acting on it.
	parsed, err := ssh_config.DecodeBytes([]byte("Value " + strings.TrimLeft(line[end:], " \t=") + "\n"))
	if err != nil {
		return keyword, "", false
	}
	for _, node := range parsed.Hosts[0].Nodes {
		if kv, isKV := node.(*ssh_config.KV); isKV {
			kv.Comment = ""
			value = strings.TrimSpace(strings.TrimPrefix(kv.String(), "Value"))
		}
	}
	return keyword, value, value != ""
}

// fields splits at blanks outside double quotes.
func fields(value string) []string {
	quoted := false
	words := strings.FieldsFunc(value, func(r rune) bool {
		quoted = quoted != (r == '"')
		return !quoted && (r == ' ' || r == '\t')
	})
	for i := range words {
		words[i] = unquote(words[i])
	}
	return words
}

func unquote(value string) string { return strings.ReplaceAll(value, `"`, "") }
