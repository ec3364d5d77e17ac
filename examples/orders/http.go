package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
	"github.com/foldlog/foldlog/store/typed"
)

const (
	maxBodyBytes = 64 << 10
	maxPageSize  = 100
)

func newHandler(o *orders) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /orders", handler(o.handleList))
	mux.Handle("GET /orders/{id}", handler(o.handleGet))
	mux.Handle("PUT /orders/{id}", handler(o.handlePut))
	mux.Handle("DELETE /orders/{id}", handler(o.handleDelete))
	mux.Handle("GET /changes", handler(o.handleChanges))
	return mux
}

// A handler's error becomes the response.
type handler func(w http.ResponseWriter, r *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch err := h(w, r); {
	case err == nil:
	case errors.Is(err, store.ErrNotFound):
		http.Error(w, err.Error(), http.StatusNotFound)
	case errors.Is(err, store.ErrConflict):
		http.Error(w, err.Error(), http.StatusPreconditionFailed)
	case errors.Is(err, store.ErrInvalid), errors.Is(err, store.ErrTooLarge):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, kafka.ErrFenced):
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (o *orders) handleGet(w http.ResponseWriter, r *http.Request) error {
	order, err := o.get(r.PathValue("id"))
	if err != nil {
		return err
	}
	w.Header().Set("ETag", etag(order.Offset))
	return reply(w, http.StatusOK, order.Value)
}

func (o *orders) handlePut(w http.ResponseWriter, r *http.Request) error {
	version, err := ifMatch(r)
	if err != nil {
		return err
	}
	var order Order
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if err != nil || json.Unmarshal(body, &order) != nil || order.Customer == "" {
		return fmt.Errorf("%w: send a JSON order with a customer, in at most %d bytes", store.ErrInvalid, maxBodyBytes)
	}
	order.ID = r.PathValue("id")
	offset, err := o.replace(r.Context(), order.ID, version, &order)
	if err != nil {
		return err
	}
	w.Header().Set("ETag", etag(offset))
	if version == store.Absent {
		return reply(w, http.StatusCreated, order)
	}
	return reply(w, http.StatusOK, order)
}

func (o *orders) handleDelete(w http.ResponseWriter, r *http.Request) error {
	version, err := ifMatch(r)
	if err != nil {
		return err
	}
	if version == store.Absent {
		http.Error(w, "send the order's ETag as If-Match", http.StatusPreconditionRequired)
		return nil
	}
	if _, err := o.replace(r.Context(), r.PathValue("id"), version, nil); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (o *orders) handleList(w http.ResponseWriter, r *http.Request) error {
	query, limit := r.URL.Query(), maxPageSize
	if query.Has("limit") {
		var err error
		limit, err = strconv.Atoi(query.Get("limit"))
		if err != nil || limit < 1 || limit > maxPageSize {
			return fmt.Errorf("%w: give a limit from 1 to %d", store.ErrInvalid, maxPageSize)
		}
	}
	result, err := o.list(query.Get("customer"), query.Get("after"), limit)
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, result)
}

// handleChanges streams server-sent events whose ids are positions. A new client gets a reset and the
// current orders first, and so does one whose Last-Event-ID the log can no longer serve.
func (o *orders) handleChanges(w http.ResponseWriter, r *http.Request) error {
	from := store.Current()
	if id := r.Header.Get("Last-Event-ID"); id != "" {
		if err := from.UnmarshalText([]byte(id)); err != nil {
			return err
		}
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	for errors.Is(o.stream(w, r, from), store.ErrGap) {
		from = store.Current()
	}
	return nil // whatever else ended the stream, the client reconnects and resumes
}

func (o *orders) stream(w http.ResponseWriter, r *http.Request, from store.Position) error {
	for ev, err := range o.typed.Subscribe(r.Context(), orderPrefix, from) {
		if err != nil {
			return err
		}
		if err := sendEvent(w, ev); err != nil {
			return err
		}
	}
	return nil
}

var eventNames = map[store.Kind]string{
	store.KindReset: "reset", store.KindPut: "put", store.KindDelete: "delete", store.KindCaughtUp: "caught-up",
}

func sendEvent(w http.ResponseWriter, ev typed.Event[Order]) error {
	name, known := eventNames[ev.Kind]
	if !known {
		return nil
	}
	data := []byte("{}")
	var err error
	switch ev.Kind {
	case store.KindPut:
		data, err = json.Marshal(ev.Value)
	case store.KindDelete:
		data, err = json.Marshal(map[string]string{"id": strings.TrimPrefix(ev.Key, orderPrefix)})
	}
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(w, "id: %s\nevent: %s\ndata: %s\n\n", ev.Next, name, data); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}

func etag(offset int64) string {
	return fmt.Sprintf(`"%d"`, offset)
}

// ifMatch returns the version that the request expects. With no header, the order must not exist.
func ifMatch(r *http.Request) (int64, error) {
	header := r.Header.Get("If-Match")
	if header == "" {
		return store.Absent, nil
	}
	version, err := strconv.ParseInt(strings.Trim(header, `"`), 10, 64)
	if err != nil || version < 0 {
		return 0, fmt.Errorf("%w: If-Match is %s; send one ETag as you received it", store.ErrInvalid, header)
	}
	return version, nil
}

func reply[T any](w http.ResponseWriter, status int, body T) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, "%s\n", data)
	return nil
}
