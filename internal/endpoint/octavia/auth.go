package octavia

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"sigs.k8s.io/yaml"
)

const requestTimeout = 30 * time.Second

type credentials struct {
	auth     gophercloud.AuthOptions
	endpoint gophercloud.EndpointOpts
	tls      *tls.Config
}

func (c credentials) login(ctx context.Context) (*gophercloud.ServiceClient, error) {
	c.auth.AllowReauth = c.auth.TokenID == ""
	provider, err := config.NewProviderClient(ctx, c.auth,
		config.WithHTTPClient(http.Client{Timeout: requestTimeout}), config.WithTLSConfig(c.tls))
	if err != nil {
		return nil, fmt.Errorf("logging in to OpenStack: %w", err)
	}
	return openstack.NewLoadBalancerV2(provider, c.endpoint)
}

func localCredentials(cloud string) (c credentials, err error) {
	cloud = cmp.Or(cloud, os.Getenv("OS_CLOUD"))
	if cloud == "" {
		return environmentCredentials()
	}
	defer func() {
		if recover() != nil { // The parser panics without an auth section.
			err = fmt.Errorf("cloud %q in clouds.yaml has no auth section", cloud)
		}
	}()
	c.auth, c.endpoint, c.tls, err = clouds.Parse(clouds.WithCloudName(cloud))
	if err != nil && strings.Contains(err.Error(), "yaml: unmarshal") {
		err = errors.New("clouds.yaml has a value of the wrong type") // The parser's message quotes it.
	}
	return c, err
}

// environmentCredentials reads an openrc file's variables. gophercloud's own reader lacks the domains.
func environmentCredentials() (credentials, error) {
	get := func(name string) string { return os.Getenv("OS_" + name) }
	if get("AUTH_URL") == "" {
		return credentials{}, errors.New("no OpenStack credentials: pass --os-cloud, or set OS_CLOUD or OS_AUTH_URL")
	}
	var ca []byte
	file := get("CACERT")
	if file != "" {
		var err error
		if ca, err = os.ReadFile(file); err != nil {
			return credentials{}, fmt.Errorf("OS_CACERT: %w", err)
		}
	}
	auth := &clouds.AuthInfo{
		AuthURL:                     get("AUTH_URL"),
		Token:                       get("TOKEN"),
		Username:                    get("USERNAME"),
		UserID:                      get("USER_ID"),
		Password:                    get("PASSWORD"),
		ProjectID:                   cmp.Or(get("PROJECT_ID"), get("TENANT_ID")),
		ProjectName:                 cmp.Or(get("PROJECT_NAME"), get("TENANT_NAME")),
		UserDomainID:                get("USER_DOMAIN_ID"),
		UserDomainName:              get("USER_DOMAIN_NAME"),
		ProjectDomainID:             get("PROJECT_DOMAIN_ID"),
		ProjectDomainName:           get("PROJECT_DOMAIN_NAME"),
		DomainID:                    get("DOMAIN_ID"),
		DomainName:                  get("DOMAIN_NAME"),
		ApplicationCredentialID:     get("APPLICATION_CREDENTIAL_ID"),
		ApplicationCredentialName:   get("APPLICATION_CREDENTIAL_NAME"),
		ApplicationCredentialSecret: get("APPLICATION_CREDENTIAL_SECRET"),
	}
	return fromCloud(clouds.Cloud{RegionName: get("REGION_NAME"), Interface: get("INTERFACE"), AuthInfo: auth}, ca)
}

// secretCredentials avoids clouds.Parse, which would open the files that the Secret names and mix
// in this user's variables: whoever can write a Secret must gain neither.
func secretCredentials(data map[string][]byte, name, region string) (credentials, error) {
	var file clouds.Clouds
	if yaml.Unmarshal(data["clouds.yaml"], &file) != nil {
		// The parser's message could quote a password.
		return credentials{}, errors.New("its clouds.yaml is not valid")
	}
	cloud := file.Clouds[name]
	if cloud.AuthInfo == nil {
		return credentials{}, fmt.Errorf("its clouds.yaml has no cloud %q", name)
	}
	cloud.RegionName = cmp.Or(region, cloud.RegionName)
	return fromCloud(cloud, data["cacert"])
}

func fromCloud(cloud clouds.Cloud, ca []byte) (credentials, error) {
	a := cloud.AuthInfo
	endpointType := cmp.Or(cloud.EndpointType, cloud.Interface, "public")
	c := credentials{
		auth: gophercloud.AuthOptions{IdentityEndpoint: a.AuthURL, TokenID: a.Token, Scope: &gophercloud.AuthScope{}},
		endpoint: gophercloud.EndpointOpts{
			Region:       cloud.RegionName,
			Availability: gophercloud.Availability(strings.TrimSuffix(endpointType, "URL")),
		},
		tls: &tls.Config{InsecureSkipVerify: cloud.Verify != nil && !*cloud.Verify},
	}
	if len(ca) > 0 {
		c.tls.RootCAs = x509.NewCertPool()
		if !c.tls.RootCAs.AppendCertsFromPEM(ca) {
			return c, errors.New("the CA bundle holds no certificate")
		}
	}
	if a.Token == "" {
		c.auth.UserID = a.UserID
		c.auth.Password = a.Password
		c.auth.ApplicationCredentialSecret = a.ApplicationCredentialSecret
		c.auth.ApplicationCredentialID = a.ApplicationCredentialID
		c.auth.ApplicationCredentialName = a.ApplicationCredentialName
		if a.UserID == "" {
			c.auth.Username = a.Username
			c.auth.DomainID, c.auth.DomainName = domain(a, a.UserDomainID, a.UserDomainName)
		}
	}
	scope := c.auth.Scope
	switch {
	case a.ApplicationCredentialSecret != "": // It carries its own scope.
	case a.TrustID != "":
		scope.TrustID = a.TrustID
	case a.ProjectID != "":
		scope.ProjectID = a.ProjectID
	case a.ProjectName != "":
		scope.ProjectName = a.ProjectName
		scope.DomainID, scope.DomainName = domain(a, a.ProjectDomainID, a.ProjectDomainName)
	}
	return c, nil
}

// domain gives an ID or a name, since gophercloud refuses both together.
func domain(a *clouds.AuthInfo, id, name string) (string, string) {
	if id == "" && name == "" {
		id, name = a.DomainID, a.DomainName
	}
	if id == "" && name != "" {
		return "", name
	}
	return cmp.Or(id, a.DefaultDomain), ""
}
