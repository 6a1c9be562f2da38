package backup

import (
	"fmt"
	"strings"
	"testing"
)

// The sources are only listed here. None of them is asked.
func TestWhereCredentialsAreLookedFor(t *testing.T) {
	const file, role = "*credentials.FileAWSCredentials", " *credentials.IAM"
	for environment, want := range map[string]string{
		"":                                       file + role,
		"AWS_ACCESS_KEY_ID=a":                    "*credentials.Static",
		"AWS_PROFILE=backup":                     file,
		"AWS_EC2_METADATA_DISABLED=true":         file,
		"AWS_ENDPOINT_URL=http://127.0.0.1:9000": file,
		"AWS_ENDPOINT_URL=s3.amazonaws.com.example.com":                  file,
		"AWS_ENDPOINT_URL_S3=https://s3.cn-north-1.amazonaws.com.cn":     file + role,
		"AWS_ENDPOINT_URL=s3.example.com AWS_WEB_IDENTITY_TOKEN_FILE=/t": file + role,
	} {
		options := S3Options{Getenv: func(name string) string {
			_, value, _ := strings.Cut(" "+environment, " "+name+"=")
			value, _, _ = strings.Cut(value, " ")
			return value
		}}
		endpoint, err := options.endpoint()
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, source := range options.credentialSources(endpoint) {
			got = append(got, fmt.Sprintf("%T", source))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("with %q: got %v, want %s", environment, got, want)
		}
	}
}
