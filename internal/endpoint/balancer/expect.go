package balancer

import (
	"slices"
	"strconv"
	"strings"
)

// Expects reports whether a status is among a monitor's expected codes, which must be valid.
func Expects(codes string, status int) bool {
	code := strconv.Itoa(status)
	low, high, isRange := strings.Cut(codes, "-")
	if isRange {
		return low <= code && code <= high
	}
	return slices.Contains(strings.Split(codes, ","), code)
}
