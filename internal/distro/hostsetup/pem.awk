# Prints the public part of PEM files and kubeconfigs, whose paths it reads as lines of KIND PATH.
# It is one program for all files, since starting processes is most of the cost.

function section(name) { printf "\036%s\n", name }

# run has a command print its output here, for one input.
function run(command, input) {
	fflush()
	printf "%s\n", input | command
	close(command)
}

function pem(file,    line, block, kind) {
	if (file in read) return
	read[file] = 1
	section("pem:" file)
	while ((getline line <file) > 0) {
		if (line ~ /-----BEGIN .*PRIVATE KEY-----/) kind = "private"
		else if (line ~ /-----BEGIN (CERTIFICATE|(RSA )?PUBLIC KEY)-----/ && kind == "") kind = "public"
		if (kind == "") continue
		if (block == "") sub(/^[^-]*/, "", line)
		block = block line "\n"
		if (line !~ /-----END /) continue
		if (kind == "private") run(publicKey, block)
		else printf "%s", block
		block = kind = ""
	}
	close(file)
}

# fields collects the values of a YAML or JSON file by their keys, and counts them.
function fields(file,    line, pair, key) {
	split("", value)
	split("", count)
	read[file] = 1
	while ((getline line <file) > 0) {
		sub(/(^|[ \t])#.*/, "", line)
		gsub(/["'\r]/, "", line)
		if (line ~ /-data: *([|>].*)?$/) count["continued"]++
		while (match(line, /[A-Za-z-]+: *[^ ,{}\t]+/)) {
			pair = substr(line, RSTART, RLENGTH)
			key = substr(pair, 1, index(pair, ":") - 1)
			line = substr(line, RSTART + RLENGTH)
			sub(/^[^:]*: */, "", pair)
			value[key] = pair
			count[key]++
		}
	}
	close(file)
}

function field(kubeconfig, name, command,    file) {
	if (count[name "-data"]) {
		section(name ":" kubeconfig)
		run("base64 -d 2>/dev/null | " command, value[name "-data"])
	} else if (count[name]) {
		file = value[name]
		if (file !~ /^\//) {
			file = kubeconfig
			sub(/[^\/]*$/, "", file)
			file = file value[name]
		}
		section(name "-file:" kubeconfig)
		print file
		pem(file)
	}
}

# A kubeconfig with several clusters or users, or with data on a line of its own, gets no section for its server,
# and is not judged.
function kubeconfig(file,    server) {
	fields(file)
	if (count["server"] != 1 || count["client-certificate"] + count["client-certificate-data"] != 1) return
	if (count["continued"]) return
	server = value["server"]
	sub(/\/\/[^\/]*@/, "//", server)
	section("server:" file)
	print server
	if (count["tls-server-name"] || value["insecure-skip-tls-verify"] == "true") section("other-name:" file)
	field(file, "client-certificate", certificates)
	field(file, "certificate-authority", certificates)
	field(file, "client-key", publicKey)
}

function kubelet(file) {
	fields(file)
	if (value["mode"] == "AlwaysAllow") section("kubelet-allows-all")
	if (!count["clientCAFile"]) return
	section("kubelet-ca-file")
	print value["clientCAFile"]
	pem(value["clientCAFile"])
}

BEGIN {
	publicKey = "openssl pkey -pubout -passin pass: 2>/dev/null || { cat >/dev/null; echo unread-key; }"
	certificates = "sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p'"
}

{ path = substr($0, length($1) + 2) }
$1 == "pem" { pem(path) }
$1 == "kubeconfig" { kubeconfig(path) }
$1 == "kubelet" { kubelet(path) }
$1 == "encryption" { read[path] = 1 }

END {
	for (path in read) paths = paths path "\n"
	section("times")
	run("tr '\\n' '\\0' | xargs -0 stat -L -c '%Y %Z %n' 2>/dev/null", paths)
	section("complete")
}
