package nodetemplate

import (
	"bytes"
	"maps"
	"slices"
	"strings"
)

// addTimers carries over the timers that all models have, and any that would end with the predecessor.
func (t *Template) addTimers(in Input) error {
	sources := map[string]Peer{}
	for timer := range in.Models[0].Timers {
		if !slices.ContainsFunc(in.Models, func(p Peer) bool { return p.Timers[timer] == nil }) {
			sources[timer] = in.Models[0]
		}
	}
	if in.Predecessor != nil {
		for timer := range in.Predecessor.Timers {
			sources[timer] = *in.Predecessor
		}
	}
	for _, timer := range slices.Sorted(maps.Keys(sources)) {
		source := sources[timer]
		files, err := in.ReadFiles(source.Name, source.Timers[timer])
		if err != nil {
			return err
		}
		// A name that ends in no number, such as "etcd" or "master", may be a word of the script too.
		mapHost := source.MapAddresses
		if strings.ContainsAny(source.Name[len(source.Name)-1:], "0123456789") {
			mapHost = source.mapIdentity
		}
		for name, file := range files {
			isText := !bytes.Contains(file.Content, []byte{0})
			if isText {
				file.Content = []byte(mapHost(string(file.Content), in.Joiner))
			}
			t.Files[name] = file
		}
		t.Timers = append(t.Timers, timer)
	}
	return nil
}
