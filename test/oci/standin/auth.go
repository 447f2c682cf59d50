package standin

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	user        = "ocid1.user.oc1..test"
	fingerprint = "00:11:22:33:44:55:66:77:88:99:aa:bb:cc:dd:ee:ff"
)

var key = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err)
	}
	return key
})

// token is an unsigned JWT with the claims that the SDKs read. It lasts until the year 2100.
func token() string {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	return encode(`{"alg":"none"}`) + "." + encode(`{"exp":4102444800,"res_tenant":"`+Tenancy+`"}`) + "." + encode("none")
}

func (s *Server) writeCredentials() error {
	s.ConfigFile = filepath.Join(s.dir, "config")
	common := fmt.Sprintf("tenancy=%s\nregion=%s\nfingerprint=%s\nkey_file=%s/key.pem\n", Tenancy, Region, fingerprint, s.dir)
	config := fmt.Sprintf("[DEFAULT]\nuser=%s\n%s\n[SESSION]\n%[2]ssecurity_token_file=%s/token\n", user, common, s.dir)
	private := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key())})
	return errors.Join(
		os.WriteFile(s.ConfigFile, []byte(config), 0o600),
		os.WriteFile(filepath.Join(s.dir, "key.pem"), private, 0o600),
		os.WriteFile(filepath.Join(s.dir, "token"), []byte(token()), 0o600))
}

// ResourcePrincipal returns the variables by which a program inside OCI authenticates.
func (s *Server) ResourcePrincipal() map[string]string {
	return map[string]string{
		"OCI_RESOURCE_PRINCIPAL_VERSION": "2.2", "OCI_RESOURCE_PRINCIPAL_REGION": Region,
		"OCI_RESOURCE_PRINCIPAL_RPST": filepath.Join(s.dir, "token"), "OCI_RESOURCE_PRINCIPAL_PRIVATE_PEM": filepath.Join(s.dir, "key.pem"),
	}
}

// verify checks a request's signature, as "Request Signatures" in OCI's documentation describes.
func verify(r *http.Request, body []byte) bool {
	fields := map[string]string{}
	for field := range strings.SplitSeq(strings.TrimPrefix(r.Header.Get("Authorization"), "Signature "), ",") {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = strings.Trim(value, `"`)
	}
	signed := strings.Fields(fields["headers"])
	required := []string{"date", "(request-target)", "host"}
	// Uploads are excused from signing their content.
	if r.Method == http.MethodPost && !strings.HasSuffix(r.URL.Path, "/artifact") {
		required = append(required, "content-length", "content-type", "x-content-sha256")
	}
	var lines []string
	for _, name := range signed {
		value := r.Header.Get(name)
		switch name {
		case "(request-target)":
			value = strings.ToLower(r.Method) + " " + r.RequestURI
		case "host":
			value = r.Host
		case "content-length":
			value = strconv.Itoa(len(body))
		case "x-content-sha256":
			sum := sha256.Sum256(body)
			value = base64.StdEncoding.EncodeToString(sum[:])
		}
		lines = append(lines, name+": "+value)
	}
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n")))
	signature, _ := base64.StdEncoding.DecodeString(fields["signature"])
	date, _ := http.ParseTime(r.Header.Get("Date"))
	return (fields["keyId"] == Tenancy+"/"+user+"/"+fingerprint || fields["keyId"] == "ST$"+token()) &&
		!slices.ContainsFunc(required, func(name string) bool { return !slices.Contains(signed, name) }) &&
		time.Since(date).Abs() < 5*time.Minute &&
		rsa.VerifyPKCS1v15(&key().PublicKey, crypto.SHA256, sum[:], signature) == nil
}
