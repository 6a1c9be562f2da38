package kubeadm

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestStartupEndsAtACrashLoop(t *testing.T) {
	exit := func(run int, began string) string {
		const lastLine = "2030-01-01T10:00:01Z stderr F open sa.pub: no such file"
		return fmt.Sprintf("\nkube-apiserver\t%d.log\t%s\t%s\n", run, began, lastLine)
	}
	var startup Startup
	started, err := startup.update(exit(0, "2029-01-01T10:00:00Z"))
	if started || err != nil {
		t.Errorf("the run that we ended: %t, %v", started, err)
	}
	for i, run := range []int{1, 1, 1, 2, 3} {
		_, err := startup.update(exit(run, "2030-01-01T10:00:00Z"))
		if err == nil || !strings.Contains(err.Error(), "sa.pub") || errors.Is(err, ErrCrashLoop) != (run == 3) {
			t.Errorf("report %d: %v", i, err)
		}
	}
	started, err = startup.update("4" + exit(3, "2030-01-01T10:00:00Z"))
	if !started || err != nil {
		t.Errorf("once it stays up: %t, %v", started, err)
	}
}
