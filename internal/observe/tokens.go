package observe

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

const (
	// tokenAudience is one that nothing accepts, so the tokens open nothing. They are not stored anywhere.
	tokenAudience = "kubectl-cp.invalid"
	tokensCheck   = "whether the apiservers accept each other's tokens"
)

// lookupFailed matches a review that failed on the way to the service account, and not on the token.
var lookupFailed = regexp.MustCompile(`deadline|timeout|timed out|canceled|etcdserver|connection|not found`)

// signedToken is a token, and the nodes whose apiservers sign with its key and issuer.
type signedToken struct {
	token, signature string
	signers          []string
}

// probeTokens has each apiserver sign a token, and review one of each kind.
func (ob *observation) probeTokens(ctx context.Context, servers []apiServer) {
	first := ob.refusals(ctx, servers)
	if len(slices.Concat(first...)) == 0 || !clock.Sleep(ctx, secondTryPause) {
		return
	}
	for i, signers := range ob.refusals(ctx, servers) {
		servers[i].duties.RefusesTokensOf = slices.DeleteFunc(signers, func(signer string) bool {
			return !slices.Contains(first[i], signer)
		})
	}
}

// refusals returns, for each apiserver, the nodes whose tokens it refuses.
func (ob *observation) refusals(ctx context.Context, servers []apiServer) [][]string {
	var kinds []signedToken
	for _, signed := range inParallel(servers, func(s apiServer) signedToken { return ob.signToken(ctx, s) }) {
		at := slices.IndexFunc(kinds, func(kind signedToken) bool { return kind.signature == signed.signature })
		switch {
		case signed.token == "":
		case at < 0:
			kinds = append(kinds, signed)
		default:
			kinds[at].signers = append(kinds[at].signers, signed.signers...)
		}
	}
	return inParallel(servers, func(s apiServer) (signers []string) {
		for _, kind := range kinds {
			if ob.refuses(ctx, s, kind.token) {
				signers = append(signers, kind.signers...)
			}
		}
		slices.Sort(signers)
		return signers
	})
}

func (ob *observation) signToken(ctx context.Context, s apiServer) signedToken {
	token, _ := read(ctx, ob, tokensCheck, func(ctx context.Context) (string, error) {
		var reply struct{ Status struct{ Token string } }
		err := s.Call(ctx, kube.Request{
			Method: http.MethodPost,
			Path:   "/api/v1/namespaces/default/serviceaccounts/default/token?dryRun=All",
			Body:   fmt.Sprintf(`{"spec": {"audiences": [%q], "expirationSeconds": 600}}`, tokenAudience),
		}, &reply)
		if err == nil && reply.Status.Token == "" {
			err = errors.New("a dry run yields no token")
		}
		return reply.Status.Token, err
	})
	return signedToken{token: token, signature: signatureOf(token), signers: []string{s.duties.Node}}
}

// signatureOf returns a token's header, which names its key, and its issuer.
func signatureOf(token string) string {
	header, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	decoded, _ := base64.RawURLEncoding.DecodeString(payload)
	var claims struct{ Iss string }
	if json.Unmarshal(decoded, &claims) != nil {
		return token
	}
	return header + " " + claims.Iss
}

func (ob *observation) refuses(ctx context.Context, s apiServer, token string) bool {
	var review struct {
		Status struct {
			Authenticated bool
			Error         string
		}
	}
	err := within(ctx, ob.deadline, func(ctx context.Context) error {
		return s.Call(ctx, kube.Request{
			Method: http.MethodPost,
			Path:   "/apis/authentication.k8s.io/v1/tokenreviews?dryRun=All",
			Body:   fmt.Sprintf(`{"spec": {"audiences": [%q], "token": %q}}`, tokenAudience, token),
		}, &review)
	})
	if err == nil && lookupFailed.MatchString(review.Status.Error) {
		err = errors.New(review.Status.Error)
	}
	if err != nil { // A webhook that objects may quote the request.
		ob.notChecked(tokensCheck, probe.Unknown(errors.New(strings.ReplaceAll(err.Error(), token, "TOKEN"))))
	}
	return err == nil && !review.Status.Authenticated
}
