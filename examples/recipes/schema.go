package recipes

import (
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

// Paid is version 2 of an event. Version 1 had whole Dollars, and no header.
type Paid struct {
	Cents    int
	Currency string
}

// paidCodec is a typed.HeaderCodec. Use it as typed.New[Paid](events, paidCodec{typed.JSON}).
type paidCodec struct{ typed.Codec }

func (c paidCodec) MarshalRecord(v any) ([]byte, []store.Header, error) {
	data, err := c.Marshal(v)
	return data, []store.Header{{Key: "version", Value: []byte("2")}}, err
}

func (c paidCodec) UnmarshalRecord(data []byte, headers []store.Header, v any) error {
	i := slices.IndexFunc(headers, func(h store.Header) bool { return h.Key == "version" })
	switch {
	case i < 0:
		var old struct{ Dollars int }
		err := c.Unmarshal(data, &old)
		*v.(*Paid) = Paid{Cents: 100 * old.Dollars, Currency: "USD"}
		return err
	case string(headers[i].Value) == "2":
		return c.Unmarshal(data, v)
	}
	return fmt.Errorf("version %q is newer than this program", headers[i].Value)
}
