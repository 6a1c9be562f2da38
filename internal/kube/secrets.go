package kube

import "os"

// Secrets returns the secrets of the kubeconfig, so that they can be kept out of what is written.
func (a *API) Secrets() []string {
	secrets := []string{a.config.BearerToken, a.config.Password, string(a.config.KeyData)}
	if token, err := os.ReadFile(a.config.BearerTokenFile); err == nil {
		secrets = append(secrets, string(token))
	}
	if provider := a.config.AuthProvider; provider != nil {
		for _, name := range []string{"client-secret", "id-token", "refresh-token", "access-token"} {
			secrets = append(secrets, provider.Config[name])
		}
	}
	return secrets
}
