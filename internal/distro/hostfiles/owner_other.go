//go:build !unix

package hostfiles

import "io/fs"

func owner(fs.FileInfo) (uid, gid int) { return 0, 0 }
