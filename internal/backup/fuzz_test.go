package backup_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

// The damage is done below the compression, whose own checksum would catch all of it.
func FuzzADamagedArchiveNeverGivesAnotherSnapshot(f *testing.F) {
	good := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(save(f, backuptest.Manifest()))))))
	f.Add(uint32(0), []byte("../"))
	f.Add(uint32(len(good)-2000), []byte(`"hosts":[{}],`))
	f.Add(uint32(len(good)-1), []byte{0})
	f.Fuzz(func(t *testing.T, offset uint32, damage []byte) {
		archive := slices.Clone(good)
		copy(archive[int(offset)%len(archive):], damage)
		contents, err := unpack(t, archive)
		if err == nil && !bytes.Contains(good, must(os.ReadFile(contents.SnapshotPath))) {
			t.Errorf("it gave the snapshot %s", contents.SnapshotSHA256)
		}
	})
}

func FuzzRecipientsAreNeverEmpty(f *testing.F) {
	f.Add("\ufeff# A comment.\r\nssh-ed25519 AAAA\r\n")
	f.Add("# Nothing else.\n")
	f.Fuzz(func(t *testing.T, text string) {
		recipients, err := backup.ParseRecipients(text)
		if err == nil && len(recipients) == 0 {
			t.Error("a backup would be saved unencrypted")
		}
	})
}
