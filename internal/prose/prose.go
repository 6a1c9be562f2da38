// Package prose puts values into sentences for people.
package prose

import (
	"fmt"
	"strings"
)

// ShortList joins the first few names, and counts the rest.
func ShortList(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s, and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
