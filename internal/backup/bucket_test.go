package backup_test

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/minio/minio-go/v7"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/s3test"
)

// bucketTest has a prefix of its own on the real server.
type bucketTest struct {
	*testing.T
	server  *s3test.Server
	prefix  string
	options backup.Options
	key     *age.X25519Identity
	day     int
}

func environment(variables []string) func(string) string {
	return func(name string) string {
		for _, variable := range variables {
			if value, ok := strings.CutPrefix(variable, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func (b *bucketTest) url() string { return "s3://" + s3test.Bucket + "/" + b.prefix }

func (b *bucketTest) actAs(user string) {
	b.options.S3 = backup.S3Options{Getenv: environment(s3test.Env(user, "http://"+b.server.Address))}
}

func (b *bucketTest) destination() backup.Destination {
	store := must(backup.OpenStore(b.url(), b.options.S3))
	return backup.Destination{Store: store, Recipients: []age.Recipient{b.key.Recipient()}, Keep: 2}
}

// save makes a backup that is two days younger than the one before.
func (b *bucketTest) save(source func(context.Context, io.Writer) error) (backup.Entry, error) {
	b.day += 2
	m := backuptest.Manifest()
	m.Time = time.Now().AddDate(0, 0, b.day-100)
	return b.destination().Save(b.Context(), m, source)
}

func (b *bucketTest) saveSmall() (backup.Entry, error) {
	return b.save(backuptest.Source(smallSnapshot(b.T)))
}

func (b *bucketTest) holds(entries ...backup.Entry) {
	b.Helper()
	var want []string
	for _, entry := range entries {
		want = append(want, entry.Name, entry.Name+".sha256")
	}
	if got := b.server.Keys(b, b.prefix); !slices.Equal(got, want) {
		b.Errorf("the bucket holds %v, want %v", got, want)
	}
}

func (b *bucketTest) uploads() (count int) {
	for upload := range b.server.Client.ListIncompleteUploads(b.Context(), s3test.Bucket, b.prefix+"/", true) {
		check(b.T, upload.Err)
		count++
	}
	return count
}

// behindProxy puts TLS in front of the server, and lets handle stand in for a fault on the way.
func (b *bucketTest) behindProxy(handle func(http.ResponseWriter, *http.Request, http.Handler)) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.server.Address})
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle(w, r, proxy)
	}))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	b.Cleanup(front.Close)
	b.options.S3.Endpoint = front.URL
	b.options.S3.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
}

// largeSnapshot takes two parts, since it does not compress.
func largeSnapshot(t *testing.T) []byte {
	noise := make([]byte, 10<<20)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	return backuptest.Snapshot(t, map[string]string{"/registry/noise": string(noise)})
}

func TestOnARealS3Server(t *testing.T) {
	server := s3test.Start(t).Wait(t)
	for name, test := range map[string]func(*bucketTest){
		"round-trip":          roundTrip,
		"pruning":             prunesItsOwnPrefix,
		"broken-source":       brokenSourceLeavesNothing,
		"altered-by-store":    alteredObjectDoesNotCount,
		"killed-before-check": unmarkedObjectDoesNotCount,
		"broken-download":     brokenDownloadIsNoDamage,
		"refusals":            refusalsNameTheirCause,
	} {
		t.Run(name, func(t *testing.T) {
			b := &bucketTest{T: t, server: server, prefix: "a b/" + name, key: classicKey()}
			b.actAs(s3test.Admin)
			b.options.Identities = []age.Identity{b.key}
			test(b)
		})
	}
}

func roundTrip(b *bucketTest) {
	snapshot := largeSnapshot(b.T)
	must(b.saveSmall())
	saved := must(b.save(backuptest.Source(snapshot)))
	for _, source := range []string{b.url(), b.url() + "/", saved.Location} {
		entry := must(backup.Resolve(b.Context(), source, nil, b.options))
		if entry.Location != saved.Location || entry.Size != saved.Size || !entry.Encrypted {
			b.Errorf("%s means %+v, want %+v", source, entry, saved)
		}
	}
	b.actAs(s3test.Reader)
	contents := must(backup.Unpack(b.Context(), saved.Location, b.TempDir(), b.options))
	if !bytes.Equal(must(os.ReadFile(contents.SnapshotPath)), snapshot) {
		b.Error("the snapshot differs")
	}
}

func prunesItsOwnPrefix(b *bucketTest) {
	neighbour := *b
	neighbour.prefix += "-2"
	theirs := must(neighbour.saveSmall())
	first, second, third := must(b.saveSmall()), must(b.saveSmall()), must(b.saveSmall())
	core := minio.Core{Client: b.server.Client}
	for _, name := range []string{first.Name, strings.Replace(first.Name, "-e7cd", "-beef", 1)} {
		must(core.NewMultipartUpload(b.Context(), s3test.Bucket, b.prefix+"/"+name, minio.PutObjectOptions{}))
	}
	must(b.destination().Prune(b.Context(), third))
	b.holds(second, third)
	neighbour.holds(theirs)
	if left := b.uploads(); left != 1 {
		b.Errorf("%d abandoned uploads are left, want only the other cluster's", left)
	}
}

func brokenSourceLeavesNothing(b *bucketTest) {
	snapshot := largeSnapshot(b.T)
	_, err := b.save(func(_ context.Context, w io.Writer) error {
		_, _ = w.Write(snapshot[:len(snapshot)-100])
		b.holds() // One part has been sent by now.
		return io.ErrUnexpectedEOF
	})
	if err == nil || b.uploads() > 0 {
		b.Errorf("got %v, with %d uploads left", err, b.uploads())
	}
	b.holds()
}

func isDownload(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".age")
}

func alteredObjectDoesNotCount(b *bucketTest) {
	good := must(b.saveSmall())
	b.behindProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if isDownload(r) {
			w = alteringWriter{w}
		}
		server.ServeHTTP(w, r)
	})
	if _, err := b.saveSmall(); !errors.Is(err, backup.ErrDamaged) {
		b.Errorf("got %v", err)
	}
	b.holds(good)
}

type alteringWriter struct{ http.ResponseWriter }

func (w alteringWriter) Write(data []byte) (int, error) {
	data = slices.Clone(data)
	data[len(data)-1] ^= 1
	return w.ResponseWriter.Write(data)
}

func unmarkedObjectDoesNotCount(b *bucketTest) {
	good, unchecked := must(b.saveSmall()), must(b.saveSmall())
	mark := b.prefix + "/" + unchecked.Name + ".sha256"
	check(b.T, b.server.Client.RemoveObject(b.Context(), s3test.Bucket, mark, minio.RemoveObjectOptions{}))
	if entry := must(backup.Resolve(b.Context(), b.url(), nil, b.options)); entry.Name != good.Name {
		b.Errorf("the newest is %s, want %s", entry.Name, good.Name)
	}
	if deleted := must(b.destination().Prune(b.Context(), must(b.saveSmall()))); len(deleted) > 0 {
		b.Errorf("it has displaced %v", deleted)
	}
}

func brokenDownloadIsNoDamage(b *bucketTest) {
	saved := must(b.saveSmall())
	b.behindProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if !isDownload(r) {
			server.ServeHTTP(w, r)
			return
		}
		whole := httptest.NewRecorder()
		server.ServeHTTP(whole, r)
		for name, values := range whole.Header() {
			w.Header()[name] = values
		}
		_, _ = w.Write(whole.Body.Bytes()[:500])
	})
	_, err := backup.Unpack(b.Context(), saved.Location, b.TempDir(), b.options)
	if errors.Is(err, backup.ErrDamaged) || !strings.Contains(fmt.Sprint(err), "the download broke off") {
		b.Errorf("got %v", err)
	}
}

func refusalsNameTheirCause(b *bucketTest) {
	fails := func(kind error, want string) {
		b.Helper()
		_, err := b.saveSmall()
		text := fmt.Sprint(err)
		if !errors.Is(err, kind) || !strings.Contains(text, want) || strings.Contains(text, s3test.Secret) {
			b.Errorf("got %v, want %q", err, want)
		}
	}
	b.actAs(s3test.Reader)
	fails(backup.ErrRejected, "AccessDenied")
	b.actAs("nobody")
	fails(backup.ErrRejected, "InvalidAccessKeyId")

	file := filepath.Join(b.TempDir(), "credentials")
	b.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	b.Setenv("AWS_CONFIG_FILE", file+".none")
	b.options.S3 = backup.S3Options{
		Endpoint: "http://" + b.server.Address,
		Getenv:   environment([]string{"AWS_EC2_METADATA_DISABLED=true", "AWS_PROFILE=ops"}),
	}
	fails(backup.ErrNoCredentials, "AWS_ACCESS_KEY_ID")
	check(b.T, os.WriteFile(file, []byte("[ops]\n"+s3test.Secret+"\n"), 0o600))
	fails(backup.ErrNoCredentials, "malformed line")
	const profile = "[ops]\r\naws_access_key_id = " + s3test.Admin + "\r\naws_secret_access_key = " + s3test.Secret
	check(b.T, os.WriteFile(file, []byte(profile), 0o600))
	must(b.saveSmall())

	b.behindProxy(func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) })
	b.options.S3.CA = nil
	fails(backup.ErrUntrusted, "--s3-cacert")
}
