package backup

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// stallLimit is how long a connection to the S3 server may carry no byte.
const stallLimit = time.Minute

// ErrNoCredentials means that none of the usual places has credentials for S3.
var ErrNoCredentials = errors.New("found no credentials for S3")

// S3Options say how to reach S3. What is empty is taken from the variables that AWS's own tools read.
type S3Options struct {
	// Endpoint is the server's URL. Without a scheme it means HTTPS.
	Endpoint string
	Region   string
	// CA holds PEM certificates to trust besides the system's.
	CA []byte
	// Getenv may be nil, for an empty environment.
	Getenv func(string) string
}

func (o S3Options) env(names ...string) string {
	for _, name := range names {
		if o.Getenv != nil && o.Getenv(name) != "" {
			return strings.TrimSpace(o.Getenv(name)) // A Secret that was made with echo ends in a newline.
		}
	}
	return ""
}

func (o S3Options) endpoint() (*url.URL, error) {
	text := cmp.Or(o.Endpoint, o.env("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), "s3.amazonaws.com")
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	isPlain := err == nil && u.Hostname() != "" && u.User == nil && strings.Trim(u.Path, "/") == "" && u.RawQuery == ""
	if !isPlain || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("the S3 endpoint must be a URL with no path and no password, " +
			"such as https://s3.example.com:9000")
	}
	return u, nil
}

func (o S3Options) client() (*minio.Client, error) {
	endpoint, err := o.endpoint()
	if err != nil {
		return nil, err
	}
	transport, err := o.transport()
	if err != nil {
		return nil, err
	}
	return minio.New(endpoint.Host, &minio.Options{
		Creds:      credentials.New(&firstCredentials{sources: o.credentialSources(endpoint)}),
		Secure:     endpoint.Scheme == "https",
		Region:     cmp.Or(o.Region, o.env("AWS_REGION", "AWS_DEFAULT_REGION")),
		Transport:  transport,
		MaxRetries: 4,
	})
}

func (o S3Options) transport() (*http.Transport, error) {
	transport, err := minio.DefaultTransport(true)
	if err != nil {
		return nil, err
	}
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn}, nil
	}
	if o.CA == nil {
		return transport, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(o.CA) {
		return nil, errors.New("the file of the S3 server's CA holds no PEM certificate")
	}
	transport.TLSClientConfig.RootCAs = roots
	return transport, nil
}

// watchedConn lets a transfer take any time, for as long as data moves.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Read(data)
}

func (c watchedConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Write(data)
}

// credentialSources are in the order of AWS's own tools. A key in the environment rules the others out.
func (o S3Options) credentialSources(endpoint *url.URL) []credentials.Provider {
	key := credentials.Value{
		AccessKeyID:     o.env("AWS_ACCESS_KEY_ID", "MINIO_ACCESS_KEY"),
		SecretAccessKey: o.env("AWS_SECRET_ACCESS_KEY", "MINIO_SECRET_KEY"),
		SessionToken:    o.env("AWS_SESSION_TOKEN"),
		SignerType:      credentials.SignatureV4,
	}
	if key.AccessKeyID != "" || key.SecretAccessKey != "" {
		return []credentials.Provider{&credentials.Static{Value: key}}
	}
	sources := []credentials.Provider{&credentials.FileAWSCredentials{Profile: o.env("AWS_PROFILE")}}
	hasRole := o.env("AWS_WEB_IDENTITY_TOKEN_FILE",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI") != ""
	// Only AWS accepts an instance's role, so its metadata service is not asked on behalf of another server.
	isAWS := strings.HasSuffix(strings.TrimSuffix(endpoint.Hostname(), ".cn"), ".amazonaws.com")
	mayAskInstance := isAWS && !strings.EqualFold(o.env("AWS_EC2_METADATA_DISABLED"), "true")
	// Whoever names a profile does not mean the machine's role.
	if o.env("AWS_PROFILE") == "" && (hasRole || mayAskInstance) {
		sources = append(sources, &credentials.IAM{Client: &http.Client{Timeout: 5 * time.Second}})
	}
	return sources
}

// firstCredentials differs from minio's chain in that it says why it found none, and never goes on anonymously.
type firstCredentials struct {
	sources []credentials.Provider
	current credentials.Provider
}

func (f *firstCredentials) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	var causes string
	for _, source := range f.sources {
		value, err := source.RetrieveWithCredContext(cc)
		if err == nil && value.AccessKeyID != "" && value.SecretAccessKey != "" {
			f.current = source
			return value, nil
		}
		_, isFile := source.(*credentials.FileAWSCredentials)
		switch {
		case err == nil, errors.Is(err, fs.ErrNotExist) && isFile:
		case isFile && strings.Contains(err.Error(), "delimiter"): // The parser quotes the line, which may be a key.
			causes += " (AWS's credentials or config file has a malformed line)"
		default:
			causes += fmt.Sprintf(" (%v)", err)
		}
	}
	return credentials.Value{}, fmt.Errorf("%w%s; set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
		ErrNoCredentials, causes)
}

func (f *firstCredentials) Retrieve() (credentials.Value, error) {
	return f.RetrieveWithCredContext(nil)
}

func (f *firstCredentials) IsExpired() bool { return f.current == nil || f.current.IsExpired() }
