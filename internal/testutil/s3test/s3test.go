// Package s3test runs a real S3 server, SeaweedFS, on loopback.
package s3test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/ports"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/programs"
)

// The server has one bucket. Admin may do anything, and Reader may only list and read. They have one secret.
const (
	Bucket = "backups"
	Admin  = "admin"
	Reader = "reader"
	Secret = "not-a-real-secret"
)

// Server is a SeaweedFS that ends with the test.
type Server struct {
	// Address is the host:port at which it speaks plain HTTP.
	Address string
	// Client acts as Admin.
	Client *minio.Client

	log string
}

// Start returns before the server is ready, which takes some seconds. [Server.Wait] waits for that.
func Start(t testing.TB) *Server {
	t.Helper()
	weed, dir := programs.Need(t, "weed"), t.TempDir()
	const identity = `{"name": %[1]q, "credentials": [{"accessKey": %[1]q, "secretKey": %q}], "actions": [%s]}`
	config := `{"identities": [` + fmt.Sprintf(identity, Admin, Secret, `"Admin", "Read", "Write", "List"`) + "," +
		fmt.Sprintf(identity, Reader, Secret, `"Read", "List"`) + "]}"
	must(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(config), 0o600))

	args := strings.Fields("server -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=. -master.telemetry=false " +
		"-master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=16 -volume.minFreeSpace=0 " +
		"-filer.localSocket=filer.sock -s3 -s3.config=s3.json -s3.localSocket=s3.sock -s3.port.iceberg=0")
	flags := strings.Fields("s3.port s3.port.grpc master.port master.port.grpc volume.port volume.port.grpc " +
		"filer.port filer.port.grpc")
	s := &Server{log: filepath.Join(dir, "log")}
	for _, flag := range flags {
		port, err := ports.Reserve()
		must(t, err)
		args = append(args, fmt.Sprintf("-%s=%d", flag, port))
		if flag == "s3.port" {
			s.Address = fmt.Sprint("127.0.0.1:", port)
		}
	}
	log, err := os.Create(s.log)
	must(t, err)
	cmd := exec.Command(weed, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Env = dir, log, log, []string{"HOME=" + dir, "TMPDIR=" + dir}
	must(t, cmd.Start())
	t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close() })

	s.Client, err = minio.New(s.Address, &minio.Options{
		Creds: credentials.NewStaticV4(Admin, Secret, ""), MaxRetries: 1,
	})
	must(t, err)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Wait returns once the bucket exists and takes objects.
func (s *Server) Wait(t testing.TB) *Server {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for {
		_ = s.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // The next call fails if there is none.
		_, err := s.Client.PutObject(ctx, Bucket, "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
		if err == nil {
			return s
		}
		if ctx.Err() != nil {
			log, _ := os.ReadFile(s.log)
			t.Fatalf("SeaweedFS is not ready: %v\n%s", err, log)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// Env is the environment in which a client is the user at that URL, and looks for credentials nowhere else.
func Env(user, url string) []string {
	return []string{
		"AWS_ENDPOINT_URL_S3=" + url,
		"AWS_ACCESS_KEY_ID=" + user,
		"AWS_SECRET_ACCESS_KEY=" + Secret,
		"AWS_SESSION_TOKEN=",
		"AWS_CA_BUNDLE=",
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Keys lists the objects under a prefix, without it.
func (s *Server) Keys(t testing.TB, prefix string) (keys []string) {
	t.Helper()
	for object := range s.Client.ListObjectsIter(t.Context(), Bucket, minio.ListObjectsOptions{Prefix: prefix + "/"}) {
		must(t, object.Err)
		keys = append(keys, strings.TrimPrefix(object.Key, prefix+"/"))
	}
	return keys
}
