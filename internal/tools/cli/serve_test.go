package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// Every address is a literal, so nothing is looked up, and nothing listens.
func TestOnlyLoopbackIsAllowedByDefault(t *testing.T) {
	for listen, loopback := range map[string]bool{
		"127.0.0.1:9092": true, "127.8.9.10:0": true, "[::1]:9092": true, "[::ffff:127.0.0.1]:9092": true,
		"": false, ":9092": false, "0.0.0.0:9092": false, "[::]:9092": false, "192.0.2.1:9092": false, "[2001:db8::1]:9092": false,
	} {
		_, err := listenAddress(listen, false)
		if loopback {
			assert.NoError(t, err, listen)
		} else {
			assert.ErrorContains(t, err, "--allow-remote", listen)
		}
		_, err = listenAddress(listen, true)
		assert.NoError(t, err, listen)
	}
}
