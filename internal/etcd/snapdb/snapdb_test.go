package snapdb_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// history writes to a database as etcd does, and remembers what it should hold.
type history struct {
	*testing.T
	db       *bbolt.DB
	random   *rand.Rand
	revision int64
	live     map[string]int
}

func newHistory(t *testing.T, seed uint64) *history {
	random := rand.New(rand.NewPCG(seed, 0))
	db, err := bbolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bbolt.Options{
		NoSync: true, NoGrowSync: true, NoFreelistSync: seed%2 == 0, InitialMmapSize: 256 << 20,
		PageSize: []int{4096, 4096, 16384, 65536}[random.IntN(4)],
	})
	check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	check(t, db.Update(func(tx *bbolt.Tx) error {
		for _, name := range []string{"key", "meta", "lease"} {
			_, err := tx.CreateBucket([]byte(name))
			check(t, err)
		}
		return nil
	}))
	return &history{T: t, db: db, random: random, revision: 1, live: map[string]int{}}
}

// write makes changes whose values range from a few bytes to many pages.
func (h *history) write(changes int) {
	check(h.T, h.db.Update(func(tx *bbolt.Tx) error {
		for range changes {
			h.revision++
			name, key := fmt.Sprint("/registry/", h.random.IntN(60)), backuptest.Revision(h.revision)
			kv := mvccpb.KeyValue{Key: []byte(name), Value: make([]byte, h.random.IntN(1<<h.random.IntN(16)))}
			h.live[name] = len(kv.Value)
			if h.random.IntN(5) == 0 {
				key, kv.Value = append(key, 't'), nil
				delete(h.live, name)
			}
			data, err := kv.Marshal()
			check(h.T, err)
			check(h.T, tx.Bucket([]byte("key")).Put(key, data))
			// Keys of the same length in another bucket are no revisions.
			check(h.T, tx.Bucket([]byte("lease")).Put(backuptest.Revision(1e9+h.revision), []byte("lease")))
		}
		return nil
	}))
}

func scan(snapshot []byte, floor int64, chunk int) (snapdb.Summary, error) {
	scanner := &snapdb.Scanner{Floor: floor}
	for part := range slices.Chunk(snapshot, chunk) {
		if _, err := scanner.Write(part); err != nil {
			return snapdb.Summary{}, err
		}
	}
	return scanner.Finish()
}

func TestASnapshotThatIsTakenUnderWritesHasItsOwnRevision(t *testing.T) {
	for seed := range uint64(24) {
		h := newHistory(t, seed)
		h.write(50)
		floor := h.revision
		for range 1 + h.random.IntN(12) {
			h.write(h.random.IntN(60))
		}
		tx, err := h.db.Begin(false)
		check(t, err)
		revision, live := h.revision, maps.Clone(h.live)
		h.write(5) // This goes to pages that are free in the snapshot.
		var database bytes.Buffer
		_, err = tx.WriteTo(&database)
		check(t, err)
		check(t, tx.Rollback())
		snapshot := backuptest.WithChecksum(database.Bytes())

		summary, err := scan(snapshot, floor, 1+h.random.IntN(9000))
		size, _ := snapdb.Size(snapshot)
		if err != nil || summary.Revision != revision || summary.Size != int64(len(snapshot)) || size != summary.Size {
			t.Fatalf("seed %d: got %+v, %v; want revision %d and size %d", seed, summary, err, revision, len(snapshot))
		}

		file := filepath.Join(t.TempDir(), "snapshot")
		check(t, os.WriteFile(file, snapshot, 0o600))
		found := map[string]int{}
		info, err := snapdb.Read(file, func(kv *mvccpb.KeyValue) error {
			found[string(kv.Key)] = len(kv.Value)
			return nil
		})
		if err != nil || info.Revision != revision || info.Keys != len(live) || !maps.Equal(found, live) {
			t.Fatalf("seed %d: read %+v, %v, with %v; want revision %d with %v", seed, info, err, found, revision, live)
		}
	}
}

// etcd hashes whatever its disk returns, so such a snapshot has a valid checksum.
func TestALostPageIsFoundExactlyIfItIsInUse(t *testing.T) {
	h := newHistory(t, 1)
	for range 4 {
		h.write(40)
	}
	snapshot, pageSize := backuptest.SnapshotOf(t, h.db), h.db.Info().PageSize
	h.write(0) // It settles the list of free pages, and changes no node.
	counts := map[bool]int{}
	check(t, h.db.View(func(tx *bbolt.Tx) error {
		for id := 2; (id+1)*pageSize < len(snapshot); id++ {
			page, err := tx.Page(id)
			check(t, err)
			inUse := page.Type == "leaf" || page.Type == "branch"
			database := slices.Clone(snapshot[:len(snapshot)-32])
			clear(database[id*pageSize:][:pageSize])
			_, err = scan(backuptest.WithChecksum(database), 0, 1<<20)
			if inUse != (err != nil) {
				t.Errorf("page %d (%s) was zeroed, and the scanner says: %v", id, page.Type, err)
			}
			counts[inUse]++
			if inUse {
				id += page.OverflowCount
			}
		}
		return nil
	}))
	if counts[true] < 3 || counts[false] < 1 {
		t.Errorf("too few pages were tried: %v", counts)
	}
}

func TestDamagedSnapshots(t *testing.T) {
	good := backuptest.Snapshot(t, map[string]string{"a": strings.Repeat("a", 9000)})
	flipped := func(at int) []byte {
		data := slices.Clone(good)
		data[at] ^= 1
		return data
	}
	for want, snapshot := range map[string][]byte{
		"cut short":           good[:len(good)-1],
		"it is cut short":     good[:40],
		"lacks the checksum":  good[:len(good)-32],
		"data directory":      slices.Concat(good[:len(good)-32], make([]byte, 4096)),
		"etcd's checksum":     flipped(len(good) - 100),
		"first page":          flipped(60),
		"does not begin as a": flipped(16),
	} {
		if _, err := scan(snapshot, 0, 1000); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNoDamageMakesTheScannerPanic(t *testing.T) {
	values := map[string]string{}
	for i := range 40 {
		values[fmt.Sprint(i)] = strings.Repeat("x", 30*i)
	}
	good, random, refused := backuptest.Snapshot(t, values), rand.New(rand.NewPCG(1, 1)), 0
	for range 2000 {
		database := slices.Clone(good[:len(good)-32])
		for range 3 {
			database[random.IntN(len(database)/4096)*4096+random.IntN(128)] = byte(random.Uint32())
		}
		if _, err := scan(backuptest.WithChecksum(database), 1, 1<<20); err != nil {
			refused++
		}
	}
	if refused < 1000 {
		t.Errorf("only %d of 2000 were refused", refused)
	}
}
