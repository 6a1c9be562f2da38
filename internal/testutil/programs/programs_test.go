package programs

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

// A program that happens to be on this machine would otherwise be missed only on a new one.
func TestSetupInstallsEveryProgramThatATestNeeds(t *testing.T) {
	repository := os.DirFS("../../..")
	listed, err := fs.ReadFile(repository, "tools/setup/packages.txt")
	if err != nil {
		t.Fatal(err)
	}
	call := regexp.MustCompile(`\b(?:programs\.Need|need)\(\w+((?:, "[^"]+")+)\)`)
	quoted := regexp.MustCompile(`"(.+?)"`)
	found := 0
	err = fs.WalkDir(repository, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		source, err := fs.ReadFile(repository, path)
		for _, arguments := range call.FindAllSubmatch(source, -1) {
			for _, name := range quoted.FindAllSubmatch(arguments[1], -1) {
				found++
				if !regexp.MustCompile(`(?m)^\w+ +` + regexp.QuoteMeta(string(name[1])) + ` `).Match(listed) {
					t.Errorf("%s needs %s, which tools/setup/packages.txt does not list", path, name[1])
				}
			}
		}
		return err
	})
	if err != nil || found == 0 {
		t.Fatalf("found %d programs: %v", found, err)
	}
}
