package backup_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

func name(day int, ca, etcd string) string {
	return fmt.Sprintf("backup-202601%02dT000000.000Z-%s-%s.tar.gz", day, strings.Repeat(ca, 6), etcd)
}

func dirWith(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte("x"), 0o600))
	}
	return dir
}

func TestPruningTakesOnlyThisClustersOlderBackups(t *testing.T) {
	abandoned, running := "."+name(4, "ab", "e7cd")+".part", "."+name(5, "ab", "e7cd")+".part"
	expired := []string{name(1, "ab", "e7cd"), name(2, "ab", "e7cd") + ".age", abandoned}
	kept := []string{
		name(3, "ab", "e7cd"), name(30, "ab", "e7cd"), running,
		name(1, "cd", "e7cd"), name(1, "ab", "beef"), "." + name(1, "cd", "e7cd") + ".part",
		name(1, "ab", "e7cd") + ".keep", "etcd-e7cd-20260101T000000Z.db", "notes.txt",
	}
	dir := dirWith(t, slices.Concat(expired, kept)...)
	for _, part := range []string{abandoned, kept[5]} {
		check(t, os.Chtimes(filepath.Join(dir, part), time.Time{}, time.Now().Add(-2*time.Hour)))
	}
	to, m := backup.Destination{Store: backup.Dir(dir), Keep: 2}, backuptest.Manifest()
	m.Time = time.Date(2026, 1, 10, 0, 0, 0, 0, time.UTC)
	preview := must(to.Preview(t.Context(), m))
	latest := must(to.Save(t.Context(), m, backuptest.Source(smallSnapshot(t))))
	if deleted := must(to.Prune(t.Context(), latest)); len(deleted) != 2 || !slices.Equal(deleted, preview) {
		t.Errorf("deleted %v, after the preview %v", deleted, preview)
	}
	var left []string
	for _, entry := range must(os.ReadDir(dir)) {
		left = append(left, entry.Name())
	}
	if want := slices.Sorted(slices.Values(append(kept, latest.Name))); !slices.Equal(left, want) {
		t.Errorf("left %v, want %v", left, want)
	}
}

func TestAnUnverifiedUploadDisplacesNoBackup(t *testing.T) {
	var entries []backup.Entry
	for day, verified := range []bool{false, true, true, false, false, true} {
		entries = append(entries, backup.Entry{
			Name: fmt.Sprint(day), Time: time.Date(2026, 1, 1+day, 0, 0, 0, 0, time.UTC), Verified: verified,
		})
	}
	if got := (backup.Destination{Keep: 2}).Expired(entries, entries[5]); !slices.Equal(got, entries[:2]) {
		t.Errorf("got %v", got)
	}
	if got := (backup.Destination{}).Expired(entries, entries[5]); got != nil {
		t.Errorf("with no limit: %v", got)
	}
}

func TestADirectoryMeansItsNewestBackup(t *testing.T) {
	ours, snapshot := []string{"sha256:" + strings.Repeat("ab", 32)}, "etcd-e7cd-20260120T000000Z.db"
	for _, c := range []struct {
		names, ca []string
		want      string
	}{
		{[]string{name(1, "ab", "1"), name(2, "ab", "2"), "." + name(3, "ab", "2") + ".part"}, nil, name(2, "ab", "2")},
		{[]string{name(1, "ab", "1"), name(2, "cd", "1")}, ours, name(1, "ab", "1")},
		{[]string{name(1, "ab", "1"), name(2, "cd", "1")}, nil, "holds the backups of 2 clusters"},
		{[]string{name(2, "cd", "1")}, ours, "holds only other clusters' backups"},
		{[]string{name(1, "ab", "1"), snapshot}, nil, name(1, "ab", "1")},
		{[]string{"etcd-e7cd-20260101T000000Z.db", snapshot}, ours, snapshot},
		{[]string{"mine.db"}, nil, "holds no backup"},
	} {
		entry, err := backup.Resolve(t.Context(), dirWith(t, c.names...), c.ca, backup.Options{})
		if entry.Name != c.want && (err == nil || !strings.HasPrefix(c.want, "holds") ||
			!strings.Contains(err.Error(), c.want)) {
			t.Errorf("%v: got %q, %v; want %q", c.names, entry.Name, err, c.want)
		}
	}
	mine := filepath.Join(dirWith(t, "mine.db"), "mine.db")
	if entry := must(backup.Resolve(t.Context(), mine, ours, backup.Options{})); entry.Location != mine {
		t.Errorf("got %+v", entry)
	}
}
