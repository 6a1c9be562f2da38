package rollout

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// longestAge is a century, which keeps every sum of ages inside a time.Duration.
	longestAge = 36500 * day
)

var agePattern = regexp.MustCompile(`^(?:(\d{1,9})d)?(?:(\d{1,9})h)?(?:(\d{1,9})m)?$`)

// ParseAge reads days, hours and minutes, in that order: 90m, 12h, 30d or 1d12h.
func ParseAge(text string) (time.Duration, error) {
	parts := agePattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil || parts[0] == "" {
		return 0, fmt.Errorf("%.40q is not a valid age: write days, hours or minutes, as in 30d, 12h, 90m or 1d12h",
			text)
	}
	var minutes int64
	for i, unit := range []int64{24 * 60, 60, 1} {
		n, _ := strconv.ParseInt(parts[i+1], 10, 64) // An absent part is 0.
		minutes += n * unit
	}
	if minutes == 0 || minutes > int64(longestAge/time.Minute) {
		return 0, fmt.Errorf("%q is not a valid age: it must be between 1m and %s", text, FormatAge(longestAge))
	}
	return time.Duration(minutes) * time.Minute, nil
}

// FormatAge writes an age as [ParseAge] reads it, to the minute.
func FormatAge(age time.Duration) string {
	var text string
	for i, n := range []time.Duration{age / day, age % day / time.Hour, age % time.Hour / time.Minute} {
		if n > 0 || i == 2 && text == "" {
			text += fmt.Sprintf("%d%c", n, "dhm"[i])
		}
	}
	return text
}
