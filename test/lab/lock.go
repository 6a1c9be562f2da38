package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// lock waits for an exclusive lock on path. Closing the file, or exiting, releases it.
func lock(ctx context.Context, path string, log io.Writer) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := acquire(ctx, file, log); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
	}
	return file, nil
}

func acquire(ctx context.Context, file *os.File, log io.Writer) error {
	var announced string
	for {
		locked, err := tryLock(file)
		if err != nil {
			return err
		}
		if locked {
			break
		}
		holder, _ := os.ReadFile(file.Name())
		if len(holder) > 0 && string(holder) != announced {
			announced = string(holder)
			logf(log, "waiting for %s, held by %s", file.Name(), holder)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
	if err := file.Truncate(0); err != nil {
		return err
	}
	_, err := fmt.Fprintf(file, "process %d (%s)", os.Getpid(), strings.Join(os.Args, " "))
	return err
}

func logf(log io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(log, "lab: "+format+"\n", args...)
}
