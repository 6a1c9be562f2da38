// Command figures writes the tables of docs/performance.md. It passes on the output of go test -bench from its
// standard input, and keeps each benchmark's result in place of the last. It runs in the module's directory.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
)

const (
	resultsFile = "figures/results.txt"
	pageFile    = "../docs/performance.md"
)

func main() {
	err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	output, err := io.ReadAll(io.TeeReader(os.Stdin, os.Stdout))
	if err != nil {
		return err
	}
	earlier, err := os.ReadFile(resultsFile)
	if err != nil {
		return err
	}
	page, err := os.ReadFile(pageFile)
	if err != nil {
		return err
	}
	all := parse(string(earlier) + string(output))
	text, err := fillTables(string(page), all)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(resultsFile, []byte(all.String()), 0o600),
		os.WriteFile(pageFile, []byte(text), 0o600))
}
