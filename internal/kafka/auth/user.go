// Package auth says who a Kafka client is, and which tables it may use: a file of users with salted
// credentials, and the SASL mechanisms that check a client against it.
package auth

import (
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/xdg-go/scram"

	"github.com/foldlog/foldlog/internal/base/errs"
)

const (
	// Everything as a prefix stands for all tables.
	Everything = "*"
	// MaxPasswordBytes leaves a PLAIN message room within what a client may send before it is known.
	MaxPasswordBytes = 1024

	// Java's clients take only a number of iterations in this range.
	minIterations, maxIterations = 4096, 16384

	iterations = 8192
	saltBytes  = 24
)

var (
	legalName   = regexp.MustCompile(`^[a-zA-Z0-9._@+-]{1,128}$`)
	legalPrefix = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)
)

// User is one user's rights and credentials. One that a File has given out is never changed.
type User struct {
	Name string `json:"name"`
	// Read and Write are prefixes of tables' names. Who may write a table may also read it.
	Read  []string `json:"read,omitempty"`
	Write []string `json:"write,omitempty"`

	SHA256 Credential `json:"scram_sha_256"`
	SHA512 Credential `json:"scram_sha_512"`
}

// Credential is what SCRAM keeps of a password (RFC 5802).
type Credential struct {
	Salt       []byte `json:"salt"`
	Iterations int    `json:"iterations"`
	StoredKey  []byte `json:"stored_key"`
	ServerKey  []byte `json:"server_key"`
}

// MayRead reports whether the user may read a table, or learn whether it exists.
func (u *User) MayRead(table string) bool { return covers(u.Read, table) || u.MayWrite(table) }

// MayWrite reports whether the user may write, create, configure, trim and drop a table.
func (u *User) MayWrite(table string) bool { return covers(u.Write, table) }

// WritesEverything reports whether MayWrite holds for any name.
func (u *User) WritesEverything() bool { return slices.Contains(u.Write, Everything) }

func covers(prefixes []string, table string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return p == Everything || strings.HasPrefix(table, p) })
}

// SetPassword replaces the credentials, with new salts.
func (u *User) SetPassword(password string) error {
	if password == "" || len(password) > MaxPasswordBytes || strings.ContainsAny(password, "\x00\r\n") {
		return fmt.Errorf("%w: a password is one line of 1 to %d bytes, without a zero byte", errs.ErrInvalid, MaxPasswordBytes)
	}
	var err256, err512 error
	u.SHA256, err256 = derive(scram.SHA256, password, randomBytes(saltBytes), iterations)
	u.SHA512, err512 = derive(scram.SHA512, password, randomBytes(saltBytes), iterations)
	return errors.Join(err256, err512)
}

// derive takes the password's bytes as they are, without SASLprep, as Kafka does.
func derive(hash scram.HashGeneratorFcn, password string, salt []byte, iterations int) (Credential, error) {
	client, err := hash.NewClientUnprepped("", password, "")
	if err != nil {
		return Credential{}, err
	}
	keys, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: string(salt), Iters: iterations})
	return Credential{salt, iterations, keys.StoredKey, keys.ServerKey}, err
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return b
}

// CheckRights returns ErrInvalid for a name or a prefix that cannot be one.
func (u *User) CheckRights() error {
	if !legalName.MatchString(u.Name) {
		return fmt.Errorf("%w: user name %.200q; use 1 to 128 ASCII letters, digits and any of . _ @ + -", errs.ErrInvalid, u.Name)
	}
	for _, prefix := range slices.Concat(u.Read, u.Write) {
		if prefix != Everything && !legalPrefix.MatchString(prefix) {
			return fmt.Errorf("%w: prefix %.300q of user %s; give the start of a table's name with no wildcard, or %s alone for all tables",
				errs.ErrInvalid, prefix, u.Name, Everything)
		}
	}
	return nil
}

func (u *User) check() error {
	if err := u.CheckRights(); err != nil {
		return err
	}
	if !u.SHA256.fits(scram.SHA256) || !u.SHA512.fits(scram.SHA512) {
		return fmt.Errorf("%w: the credentials of user %s are not whole", errs.ErrInvalid, u.Name)
	}
	return nil
}

func (c Credential) fits(hash scram.HashGeneratorFcn) bool {
	size := hash().Size()
	return len(c.Salt) > 0 && c.Iterations >= minIterations && c.Iterations <= maxIterations && len(c.StoredKey) == size && len(c.ServerKey) == size
}
