package etcddata

import (
	"slices"
	"testing"
)

func TestEncryptionKeysAreNamedAsInStoredValues(t *testing.T) {
	const config = "\ufeff# rotated\r\nkind: EncryptionConfiguration\r\nresources:\r\n" +
		"- resources: [secrets]\r\n  providers:\r\n" +
		"  - kms: {apiVersion: v2, name: vault, endpoint: 'unix:///run/kms.sock'}\r\n" +
		"  - aescbc: {keys: [{name: new, secret: eA==}, {name: 'a:b', secret: eA==}]}\r\n" +
		"  - identity: {}\r\n"
	got, want := encryptionKeys([]byte(config)), []string{"aescbc:a", "aescbc:new", "kms:vault"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
