package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"strings"

	"github.com/xdg-go/scram"
)

const (
	scram256 = "SCRAM-SHA-256"
	scram512 = "SCRAM-SHA-512"
	plain    = "PLAIN"
)

// Mechanisms returns those that a connection may use. PLAIN sends the password itself.
func Mechanisms(encrypted bool) []string {
	if encrypted {
		return []string{scram256, scram512, plain}
	}
	return []string{scram256, scram512}
}

// Login is one client's exchange of SASL messages. Step returns the answer to each, and with the last
// answer the user. Its errors are for the log: they say more than a client should learn.
type Login interface {
	Step(message []byte) (answer []byte, _ *User, _ error)
}

// Begin starts a login by one of Mechanisms.
func (f *File) Begin(mechanism string) (Login, error) {
	l, err := f.current()
	switch {
	case err != nil:
		return nil, err
	case mechanism == scram256:
		return newSCRAM(l, scram.SHA256, func(u *User) Credential { return u.SHA256 })
	case mechanism == scram512:
		return newSCRAM(l, scram.SHA512, func(u *User) Credential { return u.SHA512 })
	case mechanism == plain:
		return plainLogin{l}, nil
	}
	return nil, errors.ErrUnsupported
}

// findOrDecoy gives a name that is no user's credentials that look like a user's, and fit no password.
func (l *List) findOrDecoy(name string) *User {
	mac := hmac.New(sha512.New, l.Decoy)
	mac.Write([]byte(name))
	salts := mac.Sum(nil)
	decoy := &User{
		SHA256: Credential{salts[:saltBytes], iterations, randomBytes(sha256.Size), randomBytes(sha256.Size)},
		SHA512: Credential{salts[saltBytes : 2*saltBytes], iterations, randomBytes(sha512.Size), randomBytes(sha512.Size)},
	}
	if u := l.Find(name); u != nil { // This comes last, so that both take the same time.
		return u
	}
	return decoy
}

// verdict returns the user who has proved to be name, and asks to act as actAs.
func (l *List) verdict(name, actAs string, failure error) (*User, error) {
	u := l.Find(name)
	switch {
	case u == nil: // The name is left out, since it may be a password in the wrong field.
		return nil, errors.New("it names no user that the file has")
	case failure != nil:
		return nil, fmt.Errorf("user %s: %w", name, failure)
	case actAs != "" && actAs != name:
		return nil, fmt.Errorf("user %s asks to act as another", name)
	}
	return u, nil
}

type scramLogin struct {
	list         *List
	conversation *scram.ServerConversation
}

func newSCRAM(l *List, hash scram.HashGeneratorFcn, pick func(*User) Credential) (Login, error) {
	server, err := hash.NewServer(func(name string) (scram.StoredCredentials, error) {
		c := pick(l.findOrDecoy(name))
		return scram.StoredCredentials{
			KeyFactors: scram.KeyFactors{Salt: string(c.Salt), Iters: c.Iterations}, StoredKey: c.StoredKey, ServerKey: c.ServerKey,
		}, nil
	})
	if err != nil {
		return nil, err
	}
	return scramLogin{l, server.NewConversation()}, nil
}

func (s scramLogin) Step(message []byte) ([]byte, *User, error) {
	answer, err := s.conversation.Step(string(message))
	if err == nil && !s.conversation.Valid() {
		return []byte(answer), nil, nil
	}
	u, err := s.list.verdict(s.conversation.Username(), s.conversation.AuthzID(), err)
	if err != nil {
		return nil, nil, err
	}
	return []byte(answer), u, nil
}

// plainLogin is RFC 4616. It checks the password against the credentials for SCRAM-SHA-256.
type plainLogin struct{ list *List }

func (p plainLogin) Step(message []byte) ([]byte, *User, error) {
	fields := strings.Split(string(message), "\x00")
	if len(fields) != 3 {
		return nil, nil, errors.New("its PLAIN message is malformed")
	}
	actAs, name, password := fields[0], fields[1], fields[2]
	want := p.list.findOrDecoy(name).SHA256
	got, err := derive(scram.SHA256, password, want.Salt, want.Iterations)
	if err == nil && !hmac.Equal(got.StoredKey, want.StoredKey) {
		err = errors.New("the password is wrong")
	}
	u, err := p.list.verdict(name, actAs, err)
	return nil, u, err
}
