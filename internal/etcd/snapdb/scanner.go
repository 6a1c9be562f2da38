package snapdb

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"hash/fnv"
)

// The layout of bbolt's version 2, which every etcd 3 writes.
const (
	// HeadSize is how many of a snapshot's first bytes [Size] needs.
	HeadSize = 80

	magic       = 0xED0CDAED
	headerSize  = 16
	elementSize = 16
	branchFlag  = 1
	leafFlag    = 2
	bucketFlag  = 1

	// revisionSize is that of a key in the bucket "key". A tombstone has one byte more.
	revisionSize = 17
	// lookBehind is the longest value that the scanner can take from across the boundary of two pages.
	lookBehind = 256
)

// head is the part of a database's first page that says where everything else is.
type head struct {
	pageSize    int64
	root, pages uint32
}

func (h head) size() int64 { return h.pageSize*int64(h.pages) + sha256.Size }

// IsSnapshot reports whether data begins as an etcd database does.
func IsSnapshot(data []byte) bool {
	return len(data) >= headerSize+4 && binary.LittleEndian.Uint32(data[headerSize:]) == magic
}

// Size returns the length of a snapshot, with the checksum that ends it, from its first [HeadSize] bytes.
func Size(data []byte) (int64, error) {
	h, err := parseHead(data)
	return h.size(), err
}

func parseHead(data []byte) (head, error) {
	if len(data) < HeadSize || !IsSnapshot(data) {
		return head{}, errors.New("it does not begin as an etcd database does")
	}
	meta, order := data[headerSize:HeadSize], binary.LittleEndian
	sum := fnv.New64a()
	sum.Write(meta[:56])
	version, pageSize := order.Uint32(meta[4:]), order.Uint32(meta[8:])
	root, pages := order.Uint64(meta[16:]), order.Uint64(meta[40:])
	switch {
	case sum.Sum64() != order.Uint64(meta[56:]):
		return head{}, errors.New("the database's first page does not match its checksum")
	case version != 2:
		return head{}, fmt.Errorf("the database has bbolt's format %d, and only format 2 is known", version)
	case pageSize < 1<<10 || pageSize > 1<<16 || pages >= 1<<31 || root >= pages:
		return head{}, errors.New("the database's first page describes an impossible database")
	}
	return head{pageSize: int64(pageSize), root: uint32(root), pages: uint32(pages)}, nil
}

// pageState is what a page would be if the tree led to it. A free page may look like anything.
type pageState uint8

const (
	notInTree pageState = iota
	wellFormed
	visited
)

// Scanner checks a snapshot as it is written to it: etcd's checksum, and that the tree of pages is whole.
//
// etcd computes the checksum while it sends, so that proves nothing about its disk. bbolt's own check needs the
// database as a file, which would put every Secret on a disk unencrypted, and it panics on a damaged page. A Scanner
// keeps about five bytes for each page.
type Scanner struct {
	// Floor is a revision that the snapshot is known to have reached. If it is set, Revision is exact.
	Floor int64

	head head
	// window holds the end of the previous page, and then what has arrived of the current one.
	window  []byte
	digest  hash.Hash
	trailer []byte

	states []pageState
	// children holds the pages that a branch points to, and the roots of the buckets in a leaf.
	children map[uint32][]uint32
	// keyRoots holds, for a leaf that lists the bucket "key", the root of that bucket.
	keyRoots map[uint32]uint32
	// revisions holds the last revision of each leaf that may be in that bucket, if it is above Floor.
	revisions map[uint32]int64
	// awaited holds the values that end in a page that has not arrived, by that page.
	awaited map[uint32][]span
}

// span is a value that a page points to, which may lie in one of the pages that it overflows into.
type span struct {
	start, end int64
	use        func([]byte)
}

// Summary is what a [Scanner] has found.
type Summary struct {
	// Size and SHA256 are those of the whole snapshot, with etcd's checksum.
	Size   int64
	SHA256 string
	// Revision is zero unless [Scanner.Floor] was set.
	Revision int64
}

// Write implements [io.Writer].
func (s *Scanner) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		if s.isPastPages() {
			if len(s.trailer)+len(rest) > sha256.Size {
				return 0, errors.New("it is longer than its database and a checksum, " +
					"like a file that was copied from a data directory")
			}
			s.trailer = append(s.trailer, rest...)
			break
		}
		wanted := lookBehind + int(s.head.pageSize)
		if s.digest == nil {
			wanted = HeadSize
		}
		n := min(wanted-len(s.window), len(rest))
		s.window, rest = append(s.window, rest[:n]...), rest[n:]
		switch {
		case len(s.window) < wanted:
		case s.digest != nil:
			s.scanPage()
		default:
			if err := s.begin(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (s *Scanner) isPastPages() bool { return s.digest != nil && len(s.states) == int(s.head.pages) }

func (s *Scanner) begin() (err error) {
	s.head, err = parseHead(s.window)
	if err != nil {
		return err
	}
	s.window = append(make([]byte, lookBehind, lookBehind+s.head.pageSize), s.window...)
	s.digest = sha256.New()
	s.children = map[uint32][]uint32{}
	s.keyRoots = map[uint32]uint32{}
	s.revisions = map[uint32]int64{}
	s.awaited = map[uint32][]span{}
	return nil
}

func (s *Scanner) scanPage() {
	id, page := uint32(len(s.states)), s.window[lookBehind:]
	s.digest.Write(page)
	state := notInTree
	if s.scanNode(id, page) {
		state = wellFormed
	}
	s.states = append(s.states, state)

	windowStart := int64(id)*s.head.pageSize - lookBehind
	for _, value := range s.awaited[id] {
		value.use(s.window[value.start-windowStart : value.end-windowStart])
	}
	delete(s.awaited, id)
	s.window = append(s.window[:0], page[len(page)-lookBehind:]...)
}

// scanNode reports whether a page is a well-formed branch or leaf.
func (s *Scanner) scanNode(id uint32, page []byte) bool {
	order := binary.LittleEndian
	flags, count := order.Uint16(page[8:]), int(order.Uint16(page[10:]))
	pages := 1 + int64(order.Uint32(page[12:]))
	// bbolt splits a node before its list of elements outgrows a page.
	listEnd := headerSize + count*elementSize
	if order.Uint64(page) != uint64(id) || int64(id)+pages > int64(s.head.pages) || listEnd > len(page) {
		return false
	}
	n := node{id: id, start: int64(id) * s.head.pageSize, elements: page[headerSize:listEnd]}
	n.end = n.start + pages*s.head.pageSize
	return flags == branchFlag && s.scanBranch(n) || flags == leafFlag && s.scanLeaf(n)
}

// node is a page, with those that it overflows into. Its start and end are offsets in the database.
type node struct {
	id         uint32
	start, end int64
	elements   []byte
}

// field returns one of the four 32-bit words of the element that begins at an offset in the list.
func (n node) field(at, word int) int64 {
	return int64(binary.LittleEndian.Uint32(n.elements[at+4*word:]))
}

func (s *Scanner) scanBranch(n node) bool {
	children := make([]uint32, 0, len(n.elements)/elementSize)
	for at := 0; at < len(n.elements); at += elementSize {
		keyEnd := n.start + headerSize + int64(at) + n.field(at, 0) + n.field(at, 1)
		if keyEnd > n.end || n.field(at, 3) != 0 {
			return false
		}
		children = append(children, uint32(n.field(at, 2)))
	}
	s.children[n.id] = children
	return len(children) > 0
}

func (s *Scanner) scanLeaf(n node) bool {
	for at := 0; at < len(n.elements); at += elementSize {
		key := n.start + headerSize + int64(at) + n.field(at, 1)
		keySize, valueSize := n.field(at, 2), n.field(at, 3)
		isBucket := n.field(at, 0)&bucketFlag != 0
		isLast := at+elementSize == len(n.elements)
		switch {
		case keySize == 0 || key+keySize+valueSize > n.end:
			return false
		case isBucket && (valueSize < 8 || keySize+8 > lookBehind):
			return false
		case isBucket:
			s.await(key, keySize+8, func(entry []byte) { s.noteBucket(n.id, entry) })
		case isLast && s.Floor > 0 && (keySize == revisionSize || keySize == revisionSize+1):
			s.await(key, 8, func(main []byte) { s.noteRevision(n.id, main) })
		}
	}
	return true
}

func (s *Scanner) await(start, size int64, use func([]byte)) {
	page := uint32((start + size - 1) / s.head.pageSize)
	s.awaited[page] = append(s.awaited[page], span{start: start, end: start + size, use: use})
}

// noteBucket takes a bucket's name followed by its root, which is zero for one that is small enough to be inline.
func (s *Scanner) noteBucket(leaf uint32, entry []byte) {
	name := entry[:len(entry)-8]
	root := uint32(min(binary.LittleEndian.Uint64(entry[len(name):]), uint64(s.head.pages)))
	if string(name) == keyBucket {
		s.keyRoots[leaf] = root
	}
	if root != 0 {
		s.children[leaf] = append(s.children[leaf], root)
	}
}

func (s *Scanner) noteRevision(leaf uint32, main []byte) {
	revision := int64(binary.BigEndian.Uint64(main))
	if revision > s.Floor {
		s.revisions[leaf] = revision
	}
}

// Finish judges what has been written. It may be called once.
func (s *Scanner) Finish() (Summary, error) {
	switch {
	case s.isPastPages() && len(s.trailer) == 0:
		return Summary{}, errors.New("it lacks the checksum that ends a snapshot")
	case len(s.trailer) < sha256.Size:
		return Summary{}, errors.New("it is cut short")
	case !bytes.Equal(s.digest.Sum(nil), s.trailer):
		return Summary{}, errors.New("it does not match etcd's checksum")
	}
	s.digest.Write(s.trailer)
	revision, err := s.walk()
	return Summary{Size: s.head.size(), SHA256: hex.EncodeToString(s.digest.Sum(nil)), Revision: revision}, err
}

// walk visits every page of the tree, and returns the highest revision in it. Free pages do not count, since etcd
// may have reused them for later writes while it was sending.
func (s *Scanner) walk() (int64, error) {
	type visit struct {
		id       uint32
		holdsKey bool
	}
	revision, foundKeys := s.Floor, false
	for stack := []visit{{id: s.head.root}}; len(stack) > 0; {
		page := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if page.id >= s.head.pages || s.states[page.id] != wellFormed {
			return 0, fmt.Errorf("page %d of its database is not what the tree expects there", page.id)
		}
		s.states[page.id] = visited
		if page.holdsKey {
			revision = max(revision, s.revisions[page.id])
		}
		keyRoot, listsKeys := s.keyRoots[page.id]
		foundKeys = foundKeys || listsKeys
		for _, child := range s.children[page.id] {
			stack = append(stack, visit{id: child, holdsKey: page.holdsKey || listsKeys && child == keyRoot})
		}
	}
	if !foundKeys {
		return 0, errors.New("its database is not etcd's")
	}
	return revision, nil
}
