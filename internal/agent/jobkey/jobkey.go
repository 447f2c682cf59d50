// Package jobkey lets the holders of a job's key authenticate each other over TLS.
package jobkey

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"math/big"
	"time"
)

// ErrWrongKey ends a handshake with a peer that lacks the key.
var ErrWrongKey = errors.New("the other end does not hold this job's key")

// Certificate returns a self-signed certificate, which is the same for every holder of key.
func Certificate(key []byte) (tls.Certificate, error) {
	if len(key) == 0 {
		return tls.Certificate{}, errors.New("the job has no key")
	}
	seed := sha256.Sum256(key)
	private := ed25519.NewKeyFromSeed(seed[:])
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{CommonName: "stint job"},
		NotBefore:             time.Unix(0, 0),
		NotAfter:              time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(nil, template, template, private.Public(), private)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
}

// PEM returns that certificate and its private key, for a program that takes them from a file.
func PEM(key []byte) ([]byte, error) {
	certificate, err := Certificate(key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...), err
}

// Config serves both ends of a protocol, whose name must be the same at each.
// It pins the other end's public key in place of checking a chain.
func Config(key []byte, protocol string) (*tls.Config, error) {
	certificate, err := Certificate(key)
	if err != nil {
		return nil, err
	}
	public := certificate.PrivateKey.(ed25519.PrivateKey).Public().(ed25519.PublicKey)
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{protocol},
		Certificates:           []tls.Certificate{certificate},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrWrongKey
			}
			return nil
		},
	}, nil
}
