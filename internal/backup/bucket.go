package backup

import (
	"bytes"
	"context"
	"crypto/md5" // S3 checks each part with it, and a bucket with Object Lock demands that.
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	// partSize is what an upload holds in memory. S3 allows 10,000 parts, which is above [MaxSnapshotSize].
	partSize = 8 << 20
	// markSuffix names the object that is written once a backup has been read back. A bucket cannot rename, and a
	// mark that had to be deleted would rule out credentials that may only add.
	markSuffix = ".sha256"
)

// bucket is a prefix in an S3 bucket.
type bucket struct {
	core minio.Core
	name string
	// prefix is empty, or ends in a slash.
	prefix string
}

func openBucket(location string, options S3Options) (*bucket, error) {
	name, prefix, _ := strings.Cut(strings.TrimPrefix(location, "s3://"), "/")
	if strings.ContainsAny(name, "@:") {
		return nil, errors.New("s3:// is followed by the bucket's name alone; the server is given with " +
			"--s3-endpoint, and the credentials in the environment")
	}
	if err := s3utils.CheckValidBucketName(name); err != nil {
		return nil, fmt.Errorf("the bucket %q: %w", name, err)
	}
	prefix = strings.Trim(prefix, "/")
	if prefix != "" {
		if !ValidPath("/" + prefix) {
			return nil, fmt.Errorf("the prefix %q has a part that is empty, . or .., or a control character", prefix)
		}
		prefix += "/"
	}
	client, err := options.client()
	return &bucket{core: minio.Core{Client: client}, name: name, prefix: prefix}, err
}

func (b *bucket) String() string { return strings.TrimSuffix(b.locate(""), "/") }

func (b *bucket) locate(name string) string { return "s3://" + b.name + "/" + b.prefix + name }

var (
	// ErrRejected marks a request that the S3 server has understood and turned down.
	ErrRejected = errors.New("the server refused")
	// ErrUntrusted means that the server's certificate could not be verified.
	ErrUntrusted = errors.New("the S3 server is not trusted")
)

// explain names the request, which the server's message does not.
func (b *bucket) explain(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w: %w; check its name, or give its CA with --s3-cacert", ErrUntrusted, untrusted.Err)
	}
	response, ok := errors.AsType[minio.ErrorResponse](err)
	isTransient := response.StatusCode >= 500 || response.StatusCode == http.StatusTooManyRequests ||
		response.Code == "RequestTimeout"
	if ok && !isTransient {
		return fmt.Errorf("%w to %s %s: %s (%w)", ErrRejected, verb, b.locate(name), response.Code, err)
	}
	return fmt.Errorf("%s %s: %w", verb, b.locate(name), err)
}

func (b *bucket) list(ctx context.Context) ([]object, error) {
	var objects []object
	marked := map[string]bool{}
	for info := range b.core.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if info.Err != nil {
			return nil, b.explain("list", "", info.Err)
		}
		name := strings.TrimPrefix(info.Key, b.prefix)
		if backup, isMark := strings.CutSuffix(name, markSuffix); isMark {
			marked[backup] = true
		} else {
			objects = append(objects, object{name: name, size: info.Size})
		}
	}
	for i := range objects {
		objects[i].verified = marked[objects[i].name]
	}
	return objects, ctx.Err() // The iterator just ends when the context does.
}

// stat reports whether the prefix is itself the key of an object.
func (b *bucket) stat(ctx context.Context) (size int64, found bool) {
	info, err := b.core.StatObject(ctx, b.name, strings.TrimSuffix(b.prefix, "/"), minio.StatObjectOptions{})
	return info.Size, err == nil && info.Size > 0 // Some servers show a prefix as an empty object.
}

func (b *bucket) open(ctx context.Context, name string) (io.ReadCloser, error) {
	body, _, _, err := b.core.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return nil, b.explain("read", name, err)
	}
	return download{body}, nil
}

// download keeps a lost connection from reading like an archive that ends early.
type download struct{ io.ReadCloser }

func (d download) Read(data []byte) (int, error) {
	n, err := d.ReadCloser.Read(data)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("the download broke off: %w", err)
	}
	return n, err
}

// remove deletes the mark first, so that what an interruption leaves does not count, and goes with the next pruning.
func (b *bucket) remove(ctx context.Context, name string) error {
	for _, name := range []string{name + markSuffix, name} {
		if err := b.core.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}); err != nil {
			return b.explain("delete", name, err)
		}
	}
	return nil
}

func (b *bucket) removeAbandoned(ctx context.Context, matches func(string) bool) (err error) {
	// Credentials often may not list uploads, and a lifecycle rule can do this work, so that is no failure.
	for info := range b.core.ListIncompleteUploads(ctx, b.name, b.prefix+namePrefix, true) {
		name := strings.TrimPrefix(info.Key, b.prefix)
		entry, _ := parseName(name) // Not every server says when an upload began.
		if info.Err == nil && matches(name) && time.Since(entry.Time) > abandonedAfter {
			aborted := b.core.AbortMultipartUpload(ctx, b.name, info.Key, info.UploadID)
			err = errors.Join(err, b.explain("abort the upload of", name, aborted))
		}
	}
	return err
}

// create does not use minio's PutObject, which takes a stream that breaks off with io.ErrUnexpectedEOF for one that
// has ended, and completes the upload.
func (b *bucket) create(ctx context.Context, name string) (upload, error) {
	options := minio.PutObjectOptions{ContentType: "application/octet-stream"}
	id, err := b.core.NewMultipartUpload(ctx, b.name, b.prefix+name, options)
	if err != nil {
		return nil, b.explain("write", name, err)
	}
	return &multipart{ctx: ctx, to: b, name: name, id: id, buffer: make([]byte, 0, partSize)}, nil
}

// multipart is an upload that no listing shows until it is finished.
type multipart struct {
	// ctx is kept because Write takes none.
	ctx      context.Context
	to       *bucket
	name, id string
	buffer   []byte
	parts    []minio.CompletePart
	finished bool
}

func (m *multipart) key() string { return m.to.prefix + m.name }

func (m *multipart) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		if len(m.buffer) == partSize {
			if err := m.sendPart(); err != nil {
				return 0, err
			}
		}
		n := min(partSize-len(m.buffer), len(rest))
		m.buffer, rest = append(m.buffer, rest[:n]...), rest[n:]
	}
	return len(data), nil
}

func (m *multipart) sendPart() error {
	sum, number := md5.Sum(m.buffer), len(m.parts)+1
	options := minio.PutObjectPartOptions{Md5Base64: base64.StdEncoding.EncodeToString(sum[:])}
	sent, err := m.to.core.PutObjectPart(m.ctx, m.to.name, m.key(), m.id, number,
		bytes.NewReader(m.buffer), int64(len(m.buffer)), options)
	m.parts = append(m.parts, minio.CompletePart{PartNumber: number, ETag: sent.ETag})
	m.buffer = m.buffer[:0]
	return m.to.explain("write", m.name, err)
}

func (m *multipart) finish() (io.ReadCloser, error) {
	if err := m.sendPart(); err != nil {
		return nil, err
	}
	m.finished = true // It may be, even if the reply is lost.
	_, err := m.to.core.CompleteMultipartUpload(m.ctx, m.to.name, m.key(), m.id, m.parts, minio.PutObjectOptions{})
	if err != nil {
		return nil, m.to.explain("write", m.name, err)
	}
	return m.to.open(m.ctx, m.name)
}

// commit writes the mark in the form that `sha256sum -c` reads.
func (m *multipart) commit(sha256 string) error {
	line := sha256 + "  " + m.name + "\n"
	options := minio.PutObjectOptions{ContentType: "text/plain", SendContentMd5: true}
	_, err := m.to.core.Client.PutObject(m.ctx, m.to.name, m.key()+markSuffix,
		strings.NewReader(line), int64(len(line)), options)
	return m.to.explain("write", m.name+markSuffix, err)
}

func (m *multipart) discard() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(m.ctx), 10*time.Second)
	defer cancel()
	_ = m.to.core.AbortMultipartUpload(ctx, m.to.name, m.key(), m.id)
	if m.finished {
		_ = m.to.remove(ctx, m.name)
	}
}
