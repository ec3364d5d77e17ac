package s3

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

// Nothing here makes a request. The tests against a server are in internal/test/operations.

func TestURLs(t *testing.T) {
	for url, want := range map[string][2]string{
		"s3://backups":           {"backups", ""},
		"s3://backups/":          {"backups", ""},
		"S3://backups/shop/":     {"backups", "shop/"},
		"s3://backups/a b/%20?#": {"backups", "a b/%20?#/"},
	} {
		bucket, prefix, err := parse(url)
		require.NoError(t, err)
		require.Equal(t, want, [2]string{bucket, prefix})
	}
	for _, url := range []string{
		"backups/shop", "s3:///shop", "http://backups/shop", "s3://127.0.0.1:9000/backups", "s3://backups/a//b", "s3://backups/../shop",
		"s3://backups/" + strings.Repeat("a", 1000), "s3://key:hunter2@backups/shop", "s3://key:hunter2/more@backups/shop",
	} {
		_, _, err := parse(url)
		require.ErrorIs(t, err, store.ErrInvalid, url)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheEnvironment(t *testing.T) {
	home := t.TempDir()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9000")
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(home, "config"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(home, "credentials"))
	key := func() string {
		client, err := clientFromEnvironment()
		if err != nil {
			require.ErrorIs(t, err, store.ErrInvalid)
			return err.Error()
		}
		require.Equal(t, "http://127.0.0.1:9000", client.EndpointURL().String())
		value, err := client.GetCreds()
		require.NoError(t, err)
		return value.AccessKeyID
	}
	require.Contains(t, key(), "there are no credentials")
	profile := "\ufeff[default]\r\naws_access_key_id = from-file\r\naws_secret_access_key = secret\r\n"
	require.NoError(t, os.WriteFile(filepath.Join(home, "credentials"), []byte(profile), 0o600))
	require.Equal(t, "from-file", key())
	t.Setenv("AWS_ACCESS_KEY_ID", "from-variable")
	require.Contains(t, key(), "set both")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	require.Equal(t, "from-variable", key())
	t.Setenv("AWS_ENDPOINT_URL_S3", "127.0.0.1:9000")
	require.Contains(t, key(), "must be http://")
}
