package preflight

import (
	"fmt"
	"strings"
	"testing"
)

// encryptionFile has the keys for Secrets, each a letter. A capital one has the same name and another secret.
func encryptionFile(keys string) []byte {
	if keys == "" {
		return nil
	}
	text := "resources:\n- resources: [secrets]\n  providers:\n"
	for _, key := range strings.Split(keys, "") {
		if key == "-" {
			text += "  - identity: {}\n"
		} else {
			text += fmt.Sprintf("  - aescbc: {keys: [{name: k%s, secret: hidden%s}]}\n", strings.ToLower(key), key)
		}
	}
	return []byte(text)
}

func TestAKeyIsRotatedInThreeRuns(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{"a a", "ab", ""},
		{"ab ab", "ba", ""},
		{"ba ab", "ba", ""},
		{"ba ba", "b", "Afterwards nothing can read secrets that were written with the aescbc key ka"},
		{"a a", "ba", "the aescbc key kb, which cp2 cannot read yet"},
		{"ab a", "ba", "which cp2 cannot read yet"},
		{"a a", "A", "cp1 writes secrets with the aescbc key ka, which the new encryption file lacks"},
		{"a- a-", "", "which the new encryption file lacks"},
		{" ", "-a", ""},
		{" ", "a-", "cannot read yet"},
		{"", "a-", ""},
		{"", "a", "cp1 writes secrets with no key (identity)"},
	} {
		var changes []EncryptionChange
		for i, keys := range strings.Split(c.before, " ") {
			node := fmt.Sprint("cp", i+1)
			changes = append(changes, EncryptionChange{node, encryptionFile(keys), encryptionFile(c.after)})
		}
		notes, err := CheckEncryption(changes)
		got := strings.Join(notes, "")
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) || c.want == "" && got != "" || strings.Contains(got, "hidden") {
			t.Errorf("from %q to %q: %q, want %q", c.before, c.after, got, c.want)
		}
	}
}

func TestABrokenEncryptionFileIsNotQuoted(t *testing.T) {
	_, err := CheckEncryption([]EncryptionChange{{"cp1", encryptionFile("a"), []byte("secret: hidden: x")}})
	if err == nil || strings.Contains(err.Error(), "hidden") {
		t.Error(err)
	}
}
