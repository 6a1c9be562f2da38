package handover

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAPolicysErrorsHaveALineAndACause(t *testing.T) {
	const done = header + "transferred: {command: [x]}\n"
	call := func(fields string) string { return done + "safe: {http: {" + fields + "}}" }
	word := func(text string) string { return done + "safe:\n  command:\n    - check\n    - " + text + "\n" }
	for name, test := range map[string]struct{ text, want string }{
		"nothing":         {"# Only a comment.\n", "it is empty"},
		"another version": {"apiVersion: kubectl-cp/v2\nkind: HandoverPolicy", `has "kubectl-cp/v2"`},
		"another kind":    {"apiVersion: kubectl-cp/v1\nkind: Policy", "line 2: a policy must begin with"},
		"a list":          {"- a", "line 1: a policy must begin with"},
		"too large":       {header + strings.Repeat("#", maxPolicySize), "64 KiB"},
		"two documents":   {done + "---\nsafe: {}", "line 5: there is more than one"},
		"a tab":           {header + "safe:\n\tcommand: [x]", "line 4: invalid YAML: indent with spaces, not tabs"},
		"a code fence":    {"```yaml\n" + done + "```", "line 1: invalid YAML: remove the Markdown code fence"},
		"no-break space":  {done + "safe: {in:\u00a0peer, command: [x]}", "line 4: a no-break space"},
		"its own alias":   {done + "safe: &a {command: [*a]}", "levels of nesting"},

		"a key twice":       {done + "transferred: {}", "line 4: the key transferred is already set at line 3"},
		"a misspelt step":   {done + "tranfser: {}", `line 4: unknown field "tranfser" (the fields here are`},
		"another case":      {done + "Safe: {command: [x]}", `line 4: unknown field "Safe"`},
		"a host":            {call("host: x, port: 80, path: /"), `line 4: unknown field "safe.http.host"`},
		"an empty step":     {done + "safe:\n#  command: [x]\n", "line 4: safe is empty"},
		"a null step":       {done + "safe: ~", "line 4: safe must be a mapping"},
		"a step of nothing": {done + "safe: {}", "line 4: safe needs either command or http"},
		"an empty expect":   {done + "safe:\n  command: [x]\n  expect: # 0 lagging", "line 6: safe.expect is empty"},
		"a null expect":     {done + "safe: {command: [x], expect: null}", "line 4: safe.expect is null"},
		"no words":          {done + "safe: {command: []}", "line 4: safe.command must be a list of words"},
		"no executable":     {done + `safe: {command: [""]}`, "line 4: safe.command must begin with an"},
		"an empty word":     {word(""), "line 7: a word of safe.command is empty"},

		"a command line":  {done + "safe:\n  command: check it", "line 5: safe.command must be a list of words"},
		"a pasted space":  {word("in\u00a0sync"), "line 7: a word of safe.command holds a no-break space"},
		"a colon":         {word("echo state: ok"), "line 7: a word of safe.command must be text; put quotes"},
		"a negation":      {word("! grep lagging /state"), "line 7: a word of safe.command starts with ! or &"},
		"no unit":         {done + "podDeadline: 600", "line 4: podDeadline must be a time above zero with a unit"},
		"no time":         {done + "podDeadline: 0s", "line 4: podDeadline must be a time above zero"},
		"a port's name":   {call("port: http, path: /"), "line 4: safe.http.port must be a number"},
		"a quoted port":   {call(`port: "8080", path: /`), "line 4: safe.http.port must be a number; remove the"},
		"an octal port":   {call("port: 0100, path: /"), "no leading zero"},
		"no port":         {call("path: /"), "line 4: safe.http.port is needed"},
		"a relative path": {call(`port: 80, path: "@other/x"`), "safe.http.path must begin with /"},
		"a JSON body":     {call(`port: 80, path: /, body: {"a": 1}`), "safe.http.body must be text; put quotes"},
		"no boolean":      {done + "ignoreScalers: maybe", "line 4: ignoreScalers must be true or false"},
		"a bad pattern":   {done + `safe: {command: [x], expect: "("}`, "line 4: safe.expect is not a valid regular"},
		"the wrong pod":   {done + "safe: {command: [x], in: to}", "safe.in must be one of from, peer, peers"},
		"not a count":     {done + "replicas: {kind: X, field: metadata.labels}", "under spec"},

		"unquoted":           {word("{{from.name}}"), "line 7: put quotes around {{from.name}}"},
		"unquoted with more": {word("{{from.ip}}:80"), "put quotes around a value that holds {{ }}"},
		"unquoted in a list": {done + "safe: {command: [x, --at={{from.ip}}]}", "put quotes around a value that holds"},
		"no replacement yet": {word(`"{{to.ip}}"`), "line 7: {{to.ip}} is not known here"},
		"no id":              {word(`"{{from.id}}"`), "after identify"},
		"in a path":          {call(`port: 80, path: "/{{from.IP}}"`), "{{from.IP}} is not known"},
		"in expect":          {done + `safe: {command: [x], expect: "{{from.name}}"}`, "cannot hold a placeholder"},

		"no transferred":   {header, "transferred is needed"},
		"a gate with more": {done + "gateOnly: true", "line 4: gateOnly starts no replacement"},
		"an open gate":     {header + "gateOnly: true", "line 3: gateOnly needs the step safe"},
		"humio and steps":  {done + "humio: {token: {secret: s, key: k}}", "line 4: humio replaces all the steps"},
		"no token":         {header + "humio: {}", "line 3: humio.token is needed"},
		"all at once":      {done + "safe:\npodDeadline: 1", "remove the key; line 5: podDeadline"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := ParsePolicy(test.text)
			if err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v\nwant %s", err, test.want)
			}
		})
	}
}

func TestANearMissIsNoPlaceholder(t *testing.T) {
	for _, typo := range []string{
		"{{from.IP}}", "{{.from.name}}", "{{ .From.Name }}", "{{from.host}}", "{{form.name}}", "{{from_ip}}",
		"{{fromName}}", "{{from}}", "{{name}}", "{{from. name}}", "{{from.name | quote}}", "{{from.pod.name}}",
		"{from.name}", "{{from.name}", "{from.name}}",
	} {
		_, err := ParsePolicy(header + "transferred: {command: [x, 'at " + typo + "']}")
		if err == nil || !strings.Contains(err.Error(), "line 3: "+typo+" is not known") {
			t.Errorf("%s: %v", typo, err)
		}
	}
}

func TestWordsReachThePodAsTyped(t *testing.T) {
	for typed, want := range map[string]string{
		"yes, no, On, 1.10, 0755, 0.123456789, 1e3, 0x1F, 1_000": "yes no On 1.10 0755 0.123456789 1e3 0x1F 1_000",
		"null, ~, 2030-01-02, 12:30, +1, .inf":                   "null ~ 2030-01-02 12:30 +1 .inf",
		`'! a', "", '{"a":{"b":1}}', '${from_ip}', '{{.State}}'`: `! a  {"a":{"b":1}} ${from_ip} {{.State}}`,
		`'{"pod":{"name":"{{from.name}}"}}', '{{{to.ip}}}'`:      `{"pod":{"name":"pod-a"}} {10.0.0.2}`,
	} {
		policy, err := ParsePolicy(header + "transferred: {command: [x, " + typed + "]}")
		if err != nil {
			t.Errorf("%s: %v", typed, err)
			continue
		}
		pods := &recorder{}
		if err := appOf(policy, pods).run(t.Context(), Transferred, threePods()); err != nil {
			t.Fatal(err)
		}
		diff := cmp.Diff([]string{"x " + want}, pods.asked)
		if diff != "" {
			t.Error(diff)
		}
	}
}

func TestQuotingChangesNothing(t *testing.T) {
	want, err := ParsePolicy(header + "gateOnly: true\nsafe: {deadline: 5m, http: {port: 80, path: /, body: 1.10}}")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		`{"apiVersion": "kubectl-cp/v1", "kind": "HandoverPolicy", "gateOnly": "true",
		  "safe": {"deadline": "5m", "http": {"port": 80, "path": "/", "body": "1.10"}}}`,
		header + "gateOnly: Yes # Why.\nsafe:\n    <<: {deadline: '5m'}\n    http: {port: 80, path: /, body: '1.10'}",
	} {
		got, err := ParsePolicy(text)
		if err != nil || !cmp.Equal(got, want) {
			t.Errorf("%v\n%s", err, cmp.Diff(want, got))
		}
	}
}
