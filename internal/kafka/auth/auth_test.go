package auth

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/xdg-go/scram"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/test/simfs"
)

func putUser(tb testing.TB, path, password string, u User) {
	require.NoError(tb, u.SetPassword(password))
	require.NoError(tb, Edit(path, func(l *List) error { l.Put(&u); return nil }))
}

func openWithUser(tb testing.TB) (*File, *simfs.Clock) {
	path, clock := filepath.Join(tb.TempDir(), "users.json"), simfs.New(1).Clock()
	putUser(tb, path, "secret", User{Name: "shop", Read: []string{"prices"}, Write: []string{"orders"}})
	f, err := Open(path, clock)
	require.NoError(tb, err)
	return f, clock
}

func step(tb testing.TB, f *File, mechanism, message string) (string, *User, error) {
	login, err := f.Begin(mechanism)
	require.NoError(tb, err)
	answer, u, err := login.Step([]byte(message))
	return string(answer), u, err
}

func TestRightsGoByPrefix(t *testing.T) {
	f, _ := openWithUser(t)
	_, u, err := step(t, f, plain, "\x00shop\x00secret")
	require.NoError(t, err)
	for table, want := range map[string][2]bool{
		"orders": {true, true}, "orders.eu": {true, true}, "prices2": {true, false}, "order": {}, "Orders": {}, "my-orders": {}, "": {},
	} {
		assert.Equal(t, want, [2]bool{u.MayRead(table), u.MayWrite(table)}, table)
	}
}

func TestNoOneActsAsAnother(t *testing.T) {
	f, _ := openWithUser(t)
	_, _, err := step(t, f, plain, "root\x00shop\x00secret")
	assert.ErrorContains(t, err, "act as another")

	client, err := scram.SHA512.NewClient("shop", "secret", "root")
	require.NoError(t, err)
	login, err := f.Begin(scram512)
	require.NoError(t, err)
	var answer []byte
	for conversation := client.NewConversation(); err == nil; {
		message, clientErr := conversation.Step(string(answer))
		require.NoError(t, clientErr)
		require.NotEmpty(t, message)
		answer, _, err = login.Step([]byte(message))
	}
	assert.ErrorContains(t, err, "act as another")
}

func TestUnknownNameLooksLikeAUsers(t *testing.T) {
	f, clock := openWithUser(t)
	factors := func(f *File, name string) string {
		answer, _, err := step(t, f, scram256, "n,,n="+name+",r=nonce")
		require.NoError(t, err)
		_, factors, _ := strings.Cut(answer, ",")
		return factors
	}
	restarted, err := Open(f.path, clock)
	require.NoError(t, err)
	assert.Equal(t, factors(f, "nobody"), factors(restarted, "nobody"))
	assert.NotEqual(t, factors(f, "nobody"), factors(f, "another"))
	assert.Len(t, factors(f, "nobody"), len(factors(f, "shop")))
}

func TestChangesToTheFileCount(t *testing.T) {
	f, clock := openWithUser(t)
	_, u, err := step(t, f, plain, "\x00shop\x00secret")
	require.NoError(t, err)
	renew := func() (*User, error) {
		clock.Advance(recheck)
		return f.Renew(u)
	}
	require.NoError(t, Edit(f.path, func(l *List) error { l.Find("shop").Write = nil; return nil }))
	renewed, err := renew()
	require.NoError(t, err)
	assert.False(t, renewed.MayRead("orders"))

	data, err := os.ReadFile(f.path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(f.path, data[:len(data)/2], 0o600))
	_, err = renew()
	assert.ErrorIs(t, err, errs.ErrInvalid)
	savedOnWindows := append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
	require.NoError(t, os.WriteFile(f.path, savedOnWindows, 0o600))
	_, err = renew()
	assert.NoError(t, err)

	putUser(t, f.path, "another", *u)
	_, err = renew()
	assert.ErrorIs(t, err, ErrRevoked)
}

func TestEditsTakeTurnsAndKeepTheFilesMode(t *testing.T) {
	f, _ := openWithUser(t)
	assert.ErrorIs(t, Edit(f.path, func(*List) error { return Edit(f.path, nil) }), errs.ErrLocked)
	if runtime.GOOS == "windows" {
		return
	}
	for _, mode := range []os.FileMode{0o600, 0o640} {
		require.NoError(t, Edit(f.path, func(*List) error { return nil }))
		info, err := os.Stat(f.path)
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode())
		require.NoError(t, os.Chmod(f.path, 0o640))
	}
}

// FuzzMessages has a client that knows no password, and a file that someone has edited.
func FuzzMessages(f *testing.F) {
	users, _ := openWithUser(f)
	data, err := os.ReadFile(users.path)
	require.NoError(f, err)
	f.Add(data, uint8(0), "n,,n=shop,r=nonce", "c=biws,r=nonce,p=AAAA")
	f.Add([]byte("{}"), uint8(2), "\x00shop\x00guess", "")
	f.Fuzz(func(t *testing.T, file []byte, mechanism uint8, first, second string) {
		if l, err := decode(file); err == nil {
			for _, u := range l.Users {
				require.Same(t, u, l.Find(u.Name))
			}
		}
		login, err := users.Begin(Mechanisms(true)[mechanism%3])
		require.NoError(t, err)
		for _, message := range []string{first, second} {
			_, u, _ := login.Step([]byte(message))
			require.True(t, u == nil || strings.HasSuffix(message, "\x00secret"))
		}
	})
}
