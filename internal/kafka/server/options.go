package server

import (
	"crypto/tls"
	"fmt"
	"net"
	"strconv"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// Options has the fields of store/server's Options, which documents them, so that each converts to the other.
type Options struct {
	ReadOnly    bool
	Advertise   string
	TLS         *tls.Config
	UsersFile   string
	AllowRemote bool
	Logger      hclog.Logger
}

// MayBeRemote reports whether the server may listen at an address other than loopback.
func (o Options) MayBeRemote() bool { return o.AllowRemote || o.TLS != nil && o.UsersFile != "" }

func (o Options) checkListener(address net.Addr) error {
	if tcp, ok := address.(*net.TCPAddr); ok && !tcp.IP.IsLoopback() && !o.MayBeRemote() {
		return fmt.Errorf("%w: %s is not a loopback address; set TLS and UsersFile, or else AllowRemote", errs.ErrInvalid, address)
	}
	return nil
}

// An Endpoint is where clients are told to find the server. The zero value is none.
type Endpoint struct {
	host string
	port int32
}

// ParseEndpoint takes HOST:PORT, or "" for none. It looks nothing up: the name is for clients to resolve.
func ParseEndpoint(text string) (Endpoint, error) {
	const maxHost = 255
	if text == "" {
		return Endpoint{}, nil
	}
	host, digits, err := net.SplitHostPort(text)
	port, _ := strconv.ParseUint(digits, 10, 16) // What is no port fails the round trip below.
	if err != nil || host == "" || len(host) > maxHost || net.ParseIP(host).IsUnspecified() || port == 0 || strconv.FormatUint(port, 10) != digits {
		return Endpoint{}, fmt.Errorf("%w: cannot advertise %.300q; give the HOST:PORT that clients connect to, such as db.example.com:9092",
			errs.ErrInvalid, text)
	}
	return Endpoint{host, int32(port)}, nil
}
