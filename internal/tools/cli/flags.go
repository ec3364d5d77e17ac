package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/tools/input"
	"github.com/foldlog/foldlog/store"
)

// arguments checks the number of arguments against the command's usage line, such as
// "put TABLE KEY [VALUE]", and says which one is missing.
func arguments(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return fmt.Errorf("%s is missing from '%s'", strings.TrimSuffix(names[len(args)], "..."), cmd.Use)
	}
	if len(args) > len(names) && !strings.Contains(cmd.Use, "...") {
		return fmt.Errorf("%.60q is one argument more than '%s' takes (quote any that has spaces)", args[len(names)], cmd.Use)
	}
	return nil
}

// An optionalInt is a flag that holds a number from 0 up, and knows whether it was given.
type optionalInt struct {
	value int64
	given bool
}

func (o *optionalInt) Set(text string) error {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return errors.New("it must be a whole number, 0 or more")
	}
	o.value, o.given = n, true
	return nil
}

func (o *optionalInt) String() string { return "" }
func (o *optionalInt) Type() string   { return "N" }

func (a *app) addPartitionFlag(cmd *cobra.Command) {
	cmd.Flags().Var(&a.partition, "partition", "only this partition of the table")
}

// An expectation is the flag --expect.
type expectation struct{ optionalInt }

func (e *expectation) Set(text string) error {
	if strings.EqualFold(text, "absent") {
		e.value, e.given = store.Absent, true
	} else if e.optionalInt.Set(text) != nil {
		return errors.New(`it must be an offset or "absent"`)
	}
	return nil
}

func (e *expectation) addTo(cmd *cobra.Command) {
	cmd.Flags().Var(e, "expect", "write only if the key's offset is still `OFFSET`, or it is absent")
	completeFlag(cmd, "expect", "absent")
}

// A moment is a flag that holds an offset or a time. A bare number is always an offset.
type moment struct {
	offset optionalInt
	time   time.Time
}

func (m *moment) Set(text string) (err error) {
	*m = moment{}
	if _, notNumber := strconv.ParseFloat(text, 64); notNumber == nil {
		return m.offset.Set(text)
	}
	m.time, err = input.ParseTime(text)
	if err != nil {
		return errors.New("it must be an offset, or a time such as 2026-03-01 or 2026-03-01T09:30:00Z")
	}
	return nil
}

func (m *moment) String() string { return "" }
func (m *moment) Type() string   { return "OFFSET|TIME" }

func (m *moment) addAtFlag(cmd *cobra.Command) {
	cmd.Flags().Var(m, "at", "read the table as it was then, inclusive")
}

// view returns the state of a partition with the records up to and including m, or all of them.
func (m *moment) view(t *topic, p part) (*store.View, error) {
	switch {
	case m.offset.given:
		if err := t.requireOne("--at with an offset"); err != nil {
			return nil, err
		}
		if end := p.Stats().EndOffset; m.offset.value >= end {
			return nil, fmt.Errorf("%s has no offset %d yet, as its next is %d; give a lower one, or write a time as 2026-03-01",
				t.title(p), m.offset.value, end)
		}
		return p.View(store.AtOffset(m.offset.value + 1))
	case !m.time.IsZero():
		return p.View(store.AtTime(m.time))
	}
	return p.View(store.Newest())
}

func addYesFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask; needed where there is no terminal")
}
