package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// artifacts are directories in the cache.
type artifacts struct {
	Kubernetes, Etcd, Host, CAPI string
}

type builder struct {
	dir, repository string
	log             io.Writer
}

// Build fills the cache for the profiles of the current release. It may run while a lab is up.
func Build(ctx context.Context, log io.Writer) error {
	b, err := newBuilder(log)
	if err != nil {
		return err
	}
	built, err := b.build(ctx, true)
	if err != nil {
		return err
	}
	if condaClient() == "" { // Kubernetes came from LAB_KUBERNETES_DIR, and few tests need what follows.
		return nil
	}
	if _, err := b.previous(ctx, PreviousKubeadm, built); err != nil {
		return err
	}
	_, err = b.valkey(ctx)
	return err
}

// Binaries returns the directories that hold Kubernetes' and etcd's programs, for a test that runs them on loopback.
func Binaries(ctx context.Context, log io.Writer) (kubernetes, etcd string, err error) {
	b, err := newBuilder(log)
	if err != nil {
		return "", "", err
	}
	if kubernetes, err = b.kubernetes(ctx); err != nil {
		return "", "", err
	}
	etcd, err = b.etcd(ctx)
	return kubernetes, etcd, err
}

func newBuilder(log io.Writer) (*builder, error) {
	if err := Unavailable(); err != nil {
		return nil, err
	}
	dir, err := labDir()
	if err != nil {
		return nil, err
	}
	repository, err := repositoryRoot()
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = io.Discard
	}
	return &builder{dir: dir, repository: repository, log: &serialWriter{to: log}}, nil
}

func (b *builder) build(ctx context.Context, withCAPI bool) (artifacts, error) {
	var built artifacts
	all, ctx := errgroup.WithContext(ctx)
	all.Go(func() (err error) {
		var debian string
		parts, partsCtx := errgroup.WithContext(ctx)
		parts.Go(func() (err error) { debian, err = b.debian(partsCtx); return err })
		parts.Go(func() (err error) { built.Kubernetes, err = b.kubernetes(partsCtx); return err })
		parts.Go(func() (err error) { built.Etcd, err = b.etcd(partsCtx); return err })
		if err := parts.Wait(); err != nil {
			return err
		}
		built.Host, err = b.host(ctx, debian, built.Kubernetes, built.Etcd)
		return err
	})
	if withCAPI {
		all.Go(func() (err error) { built.CAPI, err = b.capi(ctx); return err })
	}
	err := all.Wait()
	return built, err
}

func entryPath(dir, name string, inputs ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q", runtime.GOARCH, inputs))
	return filepath.Join(dir, "cache", fmt.Sprintf("%s-%x", name, sum[:6]))
}

// cached returns the directory that fill makes from inputs. The directory gets its
// name only when it is complete, so a killed build is never trusted.
func (b *builder) cached(ctx context.Context, name string, inputs []string, fill func(string) error) (string, error) {
	entry := entryPath(b.dir, name, inputs...)
	if exists(entry) {
		return entry, nil
	}
	partial := filepath.Join(filepath.Dir(entry), name+".partial")
	held, err := lock(ctx, filepath.Join(filepath.Dir(entry), name+".lock"), b.log)
	if err != nil {
		return "", err
	}
	defer func() { _ = held.Close() }()
	if exists(entry) {
		return entry, nil
	}
	logf(b.log, "building %s", name)
	start := time.Now()
	if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o755)); err != nil {
		return "", err
	}
	if err := fill(partial); err != nil {
		return "", fmt.Errorf("build %s: %w", name, err)
	}
	logf(b.log, "built %s in %s", name, time.Since(start).Round(time.Second))
	return entry, os.Rename(partial, entry)
}

func (b *builder) kubernetes(ctx context.Context) (string, error) {
	copyPrograms := func(from, to string) error {
		for _, program := range kubernetesPrograms() {
			if err := copyFile(filepath.Join(from, program), filepath.Join(to, program), 0o755); err != nil {
				return err
			}
		}
		return nil
	}
	from := os.Getenv("LAB_KUBERNETES_DIR")
	if from != "" {
		var inputs []string
		for _, program := range kubernetesPrograms() {
			info, err := os.Stat(filepath.Join(from, program))
			if err != nil {
				return "", err
			}
			inputs = append(inputs, fmt.Sprint(from, program, info.Size(), info.ModTime().UnixNano()))
		}
		return b.cached(ctx, "kubernetes", inputs, func(dir string) error { return copyPrograms(from, dir) })
	}
	return b.cached(ctx, "kubernetes", []string{kubernetesVersion()}, func(dir string) error {
		prefix := filepath.Join(dir, "environment")
		if err := condaInstall(ctx, prefix, "kubernetes="+kubernetesVersion()); err != nil {
			return err
		}
		return errors.Join(copyPrograms(filepath.Join(prefix, "bin"), dir), os.RemoveAll(prefix))
	})
}

func condaInstall(ctx context.Context, prefix, spec string) error {
	return run(ctx, condaClient(), "create", "--yes", "--quiet", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", spec)
}

func (b *builder) etcd(ctx context.Context) (string, error) {
	return b.tools(ctx, "etcd", map[string]string{
		"etcd":    "go.etcd.io/etcd/server/v3",
		"etcdctl": "go.etcd.io/etcd/etcdctl/v3",
		"etcdutl": "go.etcd.io/etcd/etcdutl/v3",
	}, nil)
}

// capi holds each manager, and beside it the manifests from its source.
func (b *builder) capi(ctx context.Context) (string, error) {
	const module = "sigs.k8s.io/cluster-api"
	programs := map[string]string{}
	for _, m := range managers() {
		programs[m.name] = path.Join(module, m.dir)
	}
	return b.tools(ctx, "capi", programs, func(dir, requirer string) error {
		list := exec.CommandContext(ctx, "go", "-C", requirer, "list", "-m", "-f", "{{.Dir}}", module)
		source, err := output(list, "find "+module)
		if err != nil {
			return err
		}
		for _, m := range managers() {
			config := os.DirFS(filepath.Join(strings.TrimSpace(source), m.dir, "config"))
			if err := os.CopyFS(filepath.Join(dir, m.name+"-config"), config); err != nil {
				return err
			}
		}
		return nil
	})
}

// tools builds programs (name to package) from the pinned module tools/<name>, then calls finish, if any.
func (b *builder) tools(
	ctx context.Context, name string, programs map[string]string, finish func(dir, module string) error,
) (string, error) {
	module := filepath.Join(b.repository, "tools", name)
	pins, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", err
	}
	release := wantedVersion(name)
	inputs := []string{cmp.Or(release, string(pins)), fmt.Sprint(programs)}
	return b.cached(ctx, name, inputs, func(dir string) error {
		if release != "" {
			module = filepath.Join(dir, "module")
			if err := moduleAt(ctx, module, release, programs); err != nil {
				return err
			}
		}
		for program, source := range programs {
			if err := buildStatic(ctx, module, source, filepath.Join(dir, program)); err != nil {
				return err
			}
		}
		if finish == nil {
			return nil
		}
		return finish(dir, module)
	})
}

func buildStatic(ctx context.Context, module, source, target string) error {
	return run(ctx, "env", "CGO_ENABLED=0",
		"go", "-C", module, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", target, source)
}

// serialWriter lets parallel steps share a log.
type serialWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *serialWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}
