package host

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
)

// sudoState is what is known about a host's sudo password.
type sudoState struct {
	password Secret
	works    atomic.Bool
	// testing guards the fields below it. Unlike a mutex, it can be awaited under a context.
	testing   chan struct{}
	refusal   error
	refusedAt time.Time
}

// launcher logs in, and returns the command that starts a root shell.
// sudo gets the password only if it asks, so sudoWithPassword also serves a NOPASSWD rule.
func (h *Host) launcher(ctx context.Context) (string, error) {
	if err := h.transport.Connect(ctx); err != nil {
		return "", err
	}
	password := h.sudo.password.Reveal()
	switch {
	case h.transport.IsRoot():
		return asRoot, nil
	case password == "" || strings.ContainsAny(password, "\r\n"):
		return sudoUnattended, nil
	}
	return sudoWithPassword, h.testSudoPassword(ctx)
}

// testSudoPassword tries the password once before commands use it in parallel,
// because three wrong attempts commonly lock an account.
func (h *Host) testSudoPassword(ctx context.Context) error {
	sudo := &h.sudo
	select {
	case sudo.testing <- struct{}{}:
		defer func() { <-sudo.testing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if sudo.works.Load() {
		return nil
	}
	if sudo.refusal != nil && time.Since(sudo.refusedAt) < transport.RefusalBackoff {
		return sudo.refusal
	}
	err := h.run(ctx, sudoWithPassword, Command{Script: ":"})
	if errors.Is(err, ErrSudo) {
		sudo.refusal = err
		sudo.refusedAt = time.Now()
	}
	sudo.works.Store(err == nil)
	return err
}
