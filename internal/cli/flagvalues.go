package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// choice is a flag that takes one of a few words.
type choice[T ~string] struct {
	value   *T
	allowed []T
}

func oneOf[T ~string](value *T, allowed ...T) *choice[T] {
	*value = allowed[0]
	return &choice[T]{value, allowed}
}

func (c *choice[T]) String() string { return string(*c.value) }

func (c *choice[T]) Type() string { return "string" }

func (c *choice[T]) words() string {
	var words []string
	for _, word := range c.allowed {
		if word != "" {
			words = append(words, string(word))
		}
	}
	return strings.Join(words, ", ")
}

func (c *choice[T]) Set(text string) error {
	if !slices.Contains(c.allowed, T(text)) {
		return fmt.Errorf("it must be one of %s", c.words())
	}
	*c.value = T(text)
	return nil
}

// dryRunFlag is a switch that takes kubectl's words as well.
type dryRunFlag struct{ on *bool }

func (dryRunFlag) Type() string     { return "bool" }
func (dryRunFlag) IsBoolFlag() bool { return true }
func (f dryRunFlag) String() string { return strconv.FormatBool(*f.on) }

func (f dryRunFlag) Set(text string) (err error) {
	on, known := map[string]bool{"client": true, "server": true, "none": false}[text]
	if known {
		*f.on = on
	} else if *f.on, err = strconv.ParseBool(text); err != nil {
		return errors.New("it takes no value, or one of client, server, none")
	}
	return nil
}

// ageFlag is a duration in days, hours and minutes.
type ageFlag struct{ *time.Duration }

func (ageFlag) Type() string { return "AGE" }

func (f ageFlag) String() string {
	if *f.Duration == 0 {
		return ""
	}
	return rollout.FormatAge(*f.Duration)
}

func (f ageFlag) Set(text string) (err error) {
	*f.Duration, err = rollout.ParseAge(text)
	return err
}
