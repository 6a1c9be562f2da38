package backup_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func smallSnapshot(t testing.TB) []byte {
	return backuptest.Snapshot(t, map[string]string{"/registry/a": "1", "/registry/b": strings.Repeat("2", 5000)})
}

// save returns the bytes of a backup.
func save(t testing.TB, m *backup.Manifest, recipients ...age.Recipient) []byte {
	t.Helper()
	to := backup.Destination{Store: backup.Dir(t.TempDir()), Recipients: recipients}
	entry, err := to.Save(t.Context(), m, backuptest.Source(smallSnapshot(t)))
	check(t, err)
	return must(os.ReadFile(entry.Location))
}

// unpack also checks that nothing but the snapshot is ever written, in its directory or above it.
func unpack(t *testing.T, data []byte, identities ...age.Identity) (*backup.Contents, error) {
	t.Helper()
	root := t.TempDir()
	file, dir := filepath.Join(root, "backup"), filepath.Join(root, "scratch")
	check(t, errors.Join(os.WriteFile(file, data, 0o600), os.Mkdir(dir, 0o700)))
	contents, err := backup.Unpack(t.Context(), file, dir, backup.Options{Identities: identities})
	want := []string{file, dir}
	if err == nil {
		want = append(want, contents.SnapshotPath)
	}
	written := slices.Concat(must(filepath.Glob(root+"/*")), must(filepath.Glob(dir+"/*")))
	if !slices.Equal(written, want) {
		t.Fatalf("unpacking left %v, want %v", written, want)
	}
	return contents, err
}

func TestABackupComesBackAsItWasSaved(t *testing.T) {
	m := backuptest.Manifest()
	m.Hosts[0].Links = map[string]string{"/etc/kubernetes/pki": "/etc/kubernetes/ssl"}
	m.Hosts = append(m.Hosts, backup.Host{Name: "etcd1", EtcdEnvFile: "/etc/etcd.env", Files: []backup.File{
		{Path: "/etc/etcd.env", Mode: 0o640, UID: 997, GID: 3_000_000, Content: []byte("ETCD_NAME=etcd1\n")},
		{Path: "/etc/" + strings.Repeat("long ü/", 40) + "empty", Mode: 0o644, Content: []byte{}},
	}})
	contents, err := unpack(t, save(t, m))
	check(t, err)
	if diff := cmp.Diff(m, contents.Manifest); diff != "" {
		t.Error(diff)
	}
	if m.Etcd.Revision != 3 || contents.Revision != 3 {
		t.Errorf("the manifest has revision %d and the snapshot %d, want 3", m.Etcd.Revision, contents.Revision)
	}
	if !bytes.Equal(must(os.ReadFile(contents.SnapshotPath)), smallSnapshot(t)) {
		t.Error("the snapshot differs")
	}
	if m.ControlPlane().File("/etc/kubernetes/ssl/sa.key") == nil || m.EtcdHost().Name != "etcd1" {
		t.Error("a file or a host is not found")
	}
}

func TestTarOpensABackup(t *testing.T) {
	file, dir := backuptest.Write(t, t.TempDir(), backuptest.Manifest(), smallSnapshot(t)), t.TempDir()
	listing := string(must(exec.Command("tar", "-xvzf", file, "-C", dir).CombinedOutput()))
	want := "format\nhosts/cp1/etc/kubernetes/pki/sa.key\nsnapshot.db\nmanifest.json\n"
	if strings.ReplaceAll(listing, "x ", "") != want {
		t.Errorf("tar says:\n%s", listing)
	}
	for _, path := range []string{file, filepath.Join(dir, "snapshot.db")} {
		if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
}

func TestEveryTruncationAndAlterationIsRefused(t *testing.T) {
	key := classicKey()
	for name, good := range map[string][]byte{
		"plain":     save(t, backuptest.Manifest()),
		"encrypted": save(t, backuptest.Manifest(), key.Recipient()),
	} {
		// gzip does not check its first ten bytes, nor the bits that pad a block, and they carry nothing.
		want := must(unpack(t, good, key))
		for at := len(good) - 1; at >= 0; at -= 1 + min(6, (len(good)-at)/40) {
			if _, err := unpack(t, good[:at], key); err == nil {
				t.Fatalf("%s: the first %d of %d bytes were accepted", name, at, len(good))
			}
			altered := slices.Clone(good)
			altered[at] ^= 1
			got, err := unpack(t, altered, key)
			if err == nil && (name == "encrypted" || !cmp.Equal(got.Manifest, want.Manifest)) {
				t.Fatalf("%s: a change of byte %d of %d was accepted", name, at, len(good))
			}
		}
		if _, err := unpack(t, append(good, "more"...), key); !errors.Is(err, backup.ErrDamaged) {
			t.Errorf("%s: with bytes after its end: %v", name, err)
		}
	}
}

type entry struct {
	tar.Header
	content string
}

func file(name, content string) entry {
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg}, content}
}

func entriesOf(archive []byte) (entries []entry) {
	r := tar.NewReader(must(gzip.NewReader(bytes.NewReader(archive))))
	for header, err := r.Next(); err == nil; header, err = r.Next() {
		entries = append(entries, entry{*header, string(must(io.ReadAll(r)))})
	}
	return entries
}

func archiveOf(t *testing.T, entries []entry) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, e := range entries {
		e.Size = int64(len(e.content))
		check(t, w.WriteHeader(&e.Header))
		must(io.WriteString(w, e.content))
	}
	check(t, w.Close())
	return data.Bytes()
}

func TestARepackedArchiveIsJudgedByItsEntries(t *testing.T) {
	const format, key, snapshot, manifest = 0, 1, 2, 3
	type edit func([]entry) []entry
	add := func(more ...entry) edit { return func(e []entry) []entry { return slices.Insert(e, 1, more...) } }
	drop := func(at int) edit { return func(e []entry) []entry { return slices.Delete(e, at, at+1) } }
	replace := func(at int, old, with string) edit {
		return func(e []entry) []entry {
			e[at].content = strings.Replace(e[at].content, old, with, 1)
			return e
		}
	}
	many := func(count, size int) (entries []entry) {
		content := strings.Repeat("x", size)
		for i := range count {
			entries = append(entries, file(fmt.Sprint("hosts/cp1/", i), content))
		}
		return entries
	}
	link := func(kind byte) entry { return entry{Header: tar.Header{Name: "up", Typeflag: kind, Linkname: ".."}} }
	good := save(t, backuptest.Manifest())
	for _, c := range []struct {
		edit edit
		want string
	}{
		{add(), ""},
		{replace(manifest, `"tool"`, `"fromALaterRelease": 1, "tool"`), ""},
		{replace(format, "1", "2"), "a newer release of kubectl-cp wrote it, in format 2"},
		{drop(format), "neither a backup nor a snapshot"},
		{drop(key), "sa.key\" is missing"},
		{drop(snapshot), "lacks the snapshot"},
		{drop(manifest), "cut short"},
		{replace(key, "no", "my"), "does not match its checksum"},
		{replace(snapshot, "222", "333"), "does not match etcd's checksum"},
		{func(e []entry) []entry {
			e[snapshot].content = string(backuptest.Snapshot(t, map[string]string{"other": "cluster"}))
			return e
		}, "lacks the snapshot that its manifest describes"},
		{func(e []entry) []entry { return append(e, e[snapshot]) }, `"snapshot.db" twice`},
		{add(file("hosts/cp1/etc/extra", "x")), "does not list"},
		{add(file("../outside", "x")), "not a plain file inside"},
		{add(file("hosts/cp1/../../../outside", "x")), "not a plain file inside"},
		{add(file(filepath.Join(t.TempDir(), "outside"), "x")), "not a plain file inside"},
		{add(link(tar.TypeSymlink), file("up/outside", "x")), "not a plain file inside"},
		{add(link(tar.TypeLink)), "not a plain file inside"},
		{replace(manifest, "/etc/kubernetes/pki/sa.key", "/etc/../sa.key"), "not a clean, absolute path"},
		{replace(manifest, `"name": "cp1"`, `"name": ".."`), "cannot be the name of a host"},
		{replace(manifest, `"mode": 384`, `"mode": 8389101`), "impossible mode"},
		{replace(manifest, `"controlPlane": true`, `"controlPlane": false`), "no control-plane host"},
		{add(many(1, backup.MaxFileSize+1)...), "limit of 8 MiB"},
		{add(many(9, backup.MaxFileSize)...), "limit of 10000 files or 64 MiB"},
		{add(many(backup.MaxFiles+2, 0)...), "limit of 10000 files or 64 MiB"},
	} {
		_, err := unpack(t, archiveOf(t, c.edit(entriesOf(good))))
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestAPlainSnapshotIsTakenAsItIsOrWrapped(t *testing.T) {
	snapshot, key := smallSnapshot(t), classicKey()
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	must(w.Write(snapshot))
	check(t, w.Close())
	encrypted := must(io.ReadAll(must(age.EncryptReader(bytes.NewReader(compressed.Bytes()), key.Recipient()))))
	for _, data := range [][]byte{snapshot, compressed.Bytes(), encrypted} {
		contents, err := unpack(t, data, key)
		if err != nil || contents.Manifest != nil || contents.Revision != 3 {
			t.Fatalf("got %+v, %v", contents, err)
		}
	}
	if _, err := unpack(t, snapshot[:len(snapshot)-32]); !errors.Is(err, backup.ErrDamaged) {
		t.Errorf("without its checksum: %v", err)
	}
	for _, data := range []string{"", "<html>403</html>"} {
		if _, err := unpack(t, []byte(data)); !errors.Is(err, backup.ErrNotABackup) {
			t.Errorf("%q: %v", data, err)
		}
	}
}

func TestAFailedBackupLeavesNothing(t *testing.T) {
	snapshot := smallSnapshot(t)
	lostPages := slices.Clone(snapshot[:len(snapshot)-32])
	clear(lostPages[2*os.Getpagesize():])
	large := backuptest.Manifest()
	large.Hosts[0].Files[0].Content = make([]byte, backup.MaxFileSize+1)
	for want, c := range map[string]struct {
		manifest *backup.Manifest
		source   func(context.Context, io.Writer) error
	}{
		"unexpected EOF": {backuptest.Manifest(), func(_ context.Context, w io.Writer) error {
			_, _ = w.Write(snapshot[:9000])
			return io.ErrUnexpectedEOF
		}},
		"cut short":             {backuptest.Manifest(), backuptest.Source(snapshot[:9000])},
		"what the tree expects": {backuptest.Manifest(), backuptest.Source(backuptest.WithChecksum(lostPages))},
		"limit of 8 MiB":        {large, backuptest.Source(snapshot)},
	} {
		dir := t.TempDir()
		_, err := backup.Destination{Store: backup.Dir(dir)}.Save(t.Context(), c.manifest, c.source)
		left := must(os.ReadDir(dir))
		if !strings.Contains(fmt.Sprint(err), want) || len(left) > 0 {
			t.Errorf("got %v and the files %v, want %q and none", err, left, want)
		}
	}
}
