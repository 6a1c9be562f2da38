package snapdb_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

// The checksum is computed after the damage, as etcd does when it sends a database from a bad disk.
func FuzzTheVerdictOnDamageDoesNotDependOnHowItArrives(f *testing.F) {
	good := backuptest.Snapshot(f, map[string]string{"/registry/a": "1", "/registry/b": strings.Repeat("2", 5000)})
	for page := range uint32(8) {
		f.Add(page<<12+8, []byte{2, 0, 1, 0, 1}, uint16(100))
	}
	f.Fuzz(func(t *testing.T, offset uint32, damage []byte, pieceSize uint16) {
		database := slices.Clone(good[:len(good)-sha256.Size])
		copy(database[int(offset)%len(database):], damage)
		sum := sha256.Sum256(database)
		snapshot := slices.Concat(database, sum[:])
		verdict := func(size int) string {
			scanner := &snapdb.Scanner{Floor: 1}
			for piece := range slices.Chunk(snapshot, size) {
				if _, err := scanner.Write(piece); err != nil {
					return err.Error()
				}
			}
			return fmt.Sprint(scanner.Finish())
		}
		if whole, inPieces := verdict(len(snapshot)), verdict(1+int(pieceSize)); whole != inPieces {
			t.Errorf("whole: %s; in pieces: %s", whole, inPieces)
		}
	})
}
