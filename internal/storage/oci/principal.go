package oci

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// ResourcePrincipal is the identity that OCI gives a job run, in version 2.2 of its protocol:
// one variable has a token and another its key, or they name files that OCI keeps current.
type ResourcePrincipal struct {
	mu      sync.Mutex
	keyText string
	key     *rsa.PrivateKey
}

// Key is a [Client.Key].
func (p *ResourcePrincipal) Key() (id string, key *rsa.PrivateKey, err error) {
	if version := os.Getenv("OCI_RESOURCE_PRINCIPAL_VERSION"); version != "2.2" {
		return "", nil, fmt.Errorf("OCI_RESOURCE_PRINCIPAL_VERSION is %q, and stint's agent knows 2.2", version)
	}
	token, tokenErr := valueOrFile("OCI_RESOURCE_PRINCIPAL_RPST")
	keyText, keyErr := valueOrFile("OCI_RESOURCE_PRINCIPAL_PRIVATE_PEM")
	if err := errors.Join(tokenErr, keyErr); err != nil {
		return "", nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.key == nil || keyText != p.keyText {
		key, err := parseKey(keyText)
		if err != nil {
			return "", nil, err
		}
		p.keyText = keyText
		p.key = key
	}
	return "ST$" + strings.TrimSpace(token), p.key, nil
}

func valueOrFile(variable string) (string, error) {
	value := os.Getenv(variable)
	if !filepath.IsAbs(value) {
		return value, nil
	}
	data, err := os.ReadFile(value)
	return string(data), err
}

func parseKey(text string) (*rsa.PrivateKey, error) {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(*rsa.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("OCI_RESOURCE_PRINCIPAL_PRIVATE_PEM holds no RSA key that opens without a passphrase")
}
