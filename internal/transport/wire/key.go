package wire

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"
)

// Key is a cluster's secret, in PEM: one self-signed certificate with its private key.
// Every member holds it, and trusts only a peer that proves it holds the same.
type Key string

// NewKey makes the secret of a new cluster.
func NewKey() (Key, error) {
	// P-256 is used because Go has its tables precomputed. With Ed25519 each process would spend milliseconds building
	// them.
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{NotAfter: time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return "", err
	}
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return "", err
	}
	return Key(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})) +
		Key(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})), nil
}

var errWrongKey = errors.New("the peer has another cluster's key")

// config returns the TLS settings for both ends. Host names and dates are not checked, because nodes have many names
// and wrong clocks.
func (k Key) config(protocols ...string) (*tls.Config, error) {
	own, err := tls.X509KeyPair([]byte(k), []byte(k))
	if err != nil {
		return nil, fmt.Errorf("the key in the access file is damaged (%w); "+
			"copy the file again, or let `sortie up` write a new one", err)
	}
	return &tls.Config{
		Certificates:           []tls.Certificate{own},
		MinVersion:             tls.VersionTLS13,
		NextProtos:             protocols,
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // the check below is stricter than a chain of trust
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !state.PeerCertificates[0].Equal(own.Leaf) {
				return errWrongKey
			}
			return nil
		},
	}, nil
}

// Valid reports whether the key can be used.
func (k Key) Valid() bool {
	_, err := k.config()
	return err == nil
}

// Fingerprint identifies the cluster, and gives away nothing of its key.
func (k Key) Fingerprint() string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(k))) }
