package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type service struct {
	t    *testing.T
	url  string
	stop func()
}

// start runs the program on a free port.
func start(t *testing.T, dir string) *service {
	ctx, cancel := context.WithCancel(context.Background())
	output, out := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := run(ctx, out, options{dir: dir})
		out.CloseWithError(err)
		done <- err
	}()
	s := &service{t: t, stop: sync.OnceFunc(func() {
		http.DefaultClient.CloseIdleConnections()
		cancel()
		require.NoError(t, <-done)
	})}
	t.Cleanup(s.stop)
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	s.url = strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
	return s
}

type response struct {
	status     int
	etag, body string
}

func (s *service) call(method, path, version, body string) response {
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	require.NoError(s.t, err)
	if version != "" {
		req.Header.Set("If-Match", version)
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return response{resp.StatusCode, resp.Header.Get("ETag"), string(data)}
}

func (s *service) put(id, version, customer string) response {
	return s.call("PUT", "/orders/"+id, version, fmt.Sprintf(`{"customer":%q}`, customer))
}

// pages returns the ids of each page of a listing.
func (s *service) pages(query string) (ids [][]string) {
	for after := ""; ; {
		var p page
		require.NoError(s.t, json.Unmarshal([]byte(s.call("GET", "/orders?"+query+"&after="+after, "", "").body), &p))
		var onPage []string
		for _, order := range p.Orders {
			onPage = append(onPage, order.ID)
		}
		ids = append(ids, onPage)
		if after = p.Next; after == "" {
			return ids
		}
	}
}

// feed connects to /changes. Each call of next gives an event as "name order-id", and its event id.
func (s *service) feed(lastID string) (next func() (event, id string)) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	s.t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+"/changes", nil)
	require.NoError(s.t, err)
	req.Header.Set("Last-Event-ID", lastID)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { resp.Body.Close() })
	lines := bufio.NewScanner(resp.Body)
	return func() (string, string) {
		fields := make(map[string]string)
		for lines.Scan() && lines.Text() != "" {
			name, value, _ := strings.Cut(lines.Text(), ": ")
			fields[name] = value
		}
		var order Order
		require.NoError(s.t, json.Unmarshal([]byte(fields["data"]), &order))
		return strings.TrimSpace(fields["event"] + " " + order.ID), fields["id"]
	}
}

func expectEvents(t *testing.T, next func() (string, string), want ...string) (lastID string) {
	t.Helper()
	for _, name := range want {
		var got string
		got, lastID = next()
		require.Equal(t, name, got)
	}
	return lastID
}

func TestWritesNeedTheCurrentETag(t *testing.T) {
	s := start(t, t.TempDir())
	created := s.put("7", "", "acme")
	require.Equal(t, http.StatusCreated, created.status)
	require.Equal(t, created.etag, s.call("GET", "/orders/7", "", "").etag)
	require.Equal(t, http.StatusPreconditionFailed, s.put("7", "", "other").status)

	updated := s.put("7", created.etag, "globex")
	require.Equal(t, http.StatusOK, updated.status)
	require.Equal(t, http.StatusPreconditionFailed, s.put("7", created.etag, "other").status)
	require.Contains(t, s.call("GET", "/orders/7", "", "").body, "globex")

	require.Equal(t, http.StatusPreconditionRequired, s.call("DELETE", "/orders/7", "", "").status)
	require.Equal(t, http.StatusPreconditionFailed, s.call("DELETE", "/orders/7", created.etag, "").status)
	require.Equal(t, http.StatusNoContent, s.call("DELETE", "/orders/7", updated.etag, "").status)
	require.Equal(t, http.StatusNotFound, s.call("GET", "/orders/7", "", "").status)
}

func TestBadRequestsChangeNothing(t *testing.T) {
	s := start(t, t.TempDir())
	for _, r := range []response{
		s.call("PUT", "/orders/1", "", "{"),
		s.put("1", "", ""),
		s.put("1", "", strings.Repeat("x", maxBodyBytes)),
		s.put("1", "soon", "acme"),
		s.call("GET", "/orders?limit=0", "", ""),
	} {
		require.Equal(t, http.StatusBadRequest, r.status, r.body)
	}
	require.Equal(t, [][]string{nil}, s.pages(""))
}

func TestIndexFollowsOrdersAndPages(t *testing.T) {
	s := start(t, t.TempDir())
	etags := make(map[string]string)
	for _, id := range []string{"a", "b", "c", "d", "e"} {
		etags[id] = s.put(id, "", "acme").etag
	}
	s.put("b", etags["b"], "acme/east")
	s.call("DELETE", "/orders/d", etags["d"], "")

	require.Equal(t, [][]string{{"a", "b"}, {"c", "e"}}, s.pages("limit=2"))
	require.Equal(t, [][]string{{"a", "c"}, {"e"}}, s.pages("limit=2&customer=acme"))
	require.Equal(t, [][]string{{"b"}}, s.pages("customer=acme/east"))
}

func TestFeedResumesAfterARestart(t *testing.T) {
	dir := t.TempDir()
	s := start(t, dir)
	first := s.put("1", "", "acme")
	next := s.feed("")
	expectEvents(t, next, "reset", "put 1", "caught-up")
	s.put("2", "", "acme")
	lastID := expectEvents(t, next, "put 2")
	s.stop()

	s = start(t, dir)
	s.call("DELETE", "/orders/1", first.etag, "")
	expectEvents(t, s.feed(lastID), "delete 1", "caught-up")

	elsewhere := start(t, t.TempDir())
	elsewhere.put("9", "", "acme")
	expectEvents(t, elsewhere.feed(lastID), "reset", "put 9", "caught-up")
}
