package balancer

import "context"

// Mutex lets one change run at a time. Unlike a [sync.Mutex], it can be waited for under a context.
type Mutex chan struct{}

// NewMutex returns an unlocked Mutex.
func NewMutex() Mutex { return make(Mutex, 1) }

// Do runs change once no other is running.
func (m Mutex) Do(ctx context.Context, change func() error) error {
	select {
	case m <- struct{}{}:
		defer func() { <-m }()
		return change()
	case <-ctx.Done():
		return ctx.Err()
	}
}
