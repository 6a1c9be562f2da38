package preflight

import (
	"context"
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/inspect"
)

// Defragmentation checks that every voter has room for a second copy of its data, and returns notes for the plan.
// Each step checks again, which is enough where a compaction comes first and decides how much there is to copy.
func Defragmentation(ctx context.Context, in inspect.Inspector, compactsFirst bool) ([]string, error) {
	var unknown []string
	for _, member := range in.Snapshot.Membership().Members {
		if compactsFirst || member.Learner || !member.Responded() {
			continue
		}
		known, err := in.RoomToDefragment(ctx, &member)
		if err != nil {
			return nil, err
		}
		if !known {
			unknown = append(unknown, member.DisplayName())
		}
	}
	if len(unknown) == 0 {
		return nil, nil
	}
	const note = "The free space on %s could not be read. Each needs room for a second copy of its data in use."
	return []string{fmt.Sprintf(note, strings.Join(unknown, ", "))}, nil
}
