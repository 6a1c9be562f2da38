package journal

import "context"

// Record returns the operation that is running or unfinished, or nil. Unlike [Records], it needs the right to get
// one Lease only. A record that cannot be decoded is left out in the same way.
func (s *Store) Record(ctx context.Context) (*Record, error) {
	lease, err := s.client().Get(ctx)
	if err != nil {
		return nil, err
	}
	record, _ := s.recordOf(lease)
	return record, nil
}
