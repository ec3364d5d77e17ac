package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

var (
	errClosedPipe = errors.New("standard output is closed")
	errOutput     = errors.New("writing the output")
)

// A console is the three standard streams, and what is known of who is at the other end.
type console struct {
	stdin  io.Reader
	out    *bufio.Writer // keeps its first error, so callers may check only their last write
	stderr io.Writer

	inTerminal, outTerminal, errTerminal bool

	width int  // of the terminal, in columns
	color bool // standard output may be coloured
	json  bool // --json
}

func processConsole(ctx context.Context) *console {
	c := newConsole(&interruptibleReader{ctx: ctx, r: os.Stdin}, os.Stdout, os.Stderr)
	c.inTerminal = term.IsTerminal(int(os.Stdin.Fd()))
	c.outTerminal = term.IsTerminal(int(os.Stdout.Fd()))
	c.errTerminal = term.IsTerminal(int(os.Stderr.Fd()))
	c.color = c.outTerminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && enableColor(os.Stdout)
	if width, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil && width > 0 {
		c.width = width
	}
	return c
}

func newConsole(stdin io.Reader, stdout, stderr io.Writer) *console {
	return &console{stdin: stdin, out: bufio.NewWriterSize(markedWriter{stdout}, 64<<10), stderr: stderr, width: 80}
}

// forPeople reports whether output should be sentences and columns rather than JSON.
func (c *console) forPeople() bool { return c.outTerminal && !c.json }

// notef writes one line to standard error, after what has been printed so far.
func (c *console) notef(format string, args ...any) {
	_ = c.out.Flush() // its error comes again with the next write
	fmt.Fprintln(c.stderr, "foldlog:", escape(fmt.Sprintf(format, args...)))
}

// report prints a command's outcome: the sentence for people, or else result as JSON.
func (c *console) report(result any, sentence string) error {
	if !c.forPeople() {
		return c.printJSON(result)
	}
	_, err := fmt.Fprintln(c.out, escape(sentence))
	return err
}

func (c *console) printJSON(v any) error {
	line, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return c.printLine(line)
}

// printLine prints one line of JSON.
func (c *console) printLine(line []byte) error {
	if c.outTerminal {
		line = escapeJSON(line)
	}
	_, _ = c.out.Write(line)
	return c.out.WriteByte('\n')
}

// confirm returns nil if the user agrees to the action, with --yes or at the prompt.
func (c *console) confirm(yes bool, action string) error {
	if yes {
		return nil
	}
	if !c.inTerminal {
		return usagef("this would %s, for good; pass --yes to go ahead", action)
	}
	fmt.Fprintf(c.stderr, "This will %s, for good. Go ahead? [y/N] ", escape(action))
	const longestAnswer = 1 << 10
	answer, err := bufio.NewReader(io.LimitReader(c.stdin, longestAnswer)).ReadString('\n')
	if err != nil {
		fmt.Fprintln(c.stderr)
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer != "y" && answer != "yes" {
		return errors.New("not confirmed, so nothing was changed")
	}
	return nil
}

// A markedWriter marks the errors of standard output, so that a broken connection to a server is
// never taken for a reader that has seen enough.
type markedWriter struct{ w io.Writer }

func (m markedWriter) Write(p []byte) (int, error) {
	n, err := m.w.Write(p)
	switch {
	case err == nil:
		return n, nil
	case isClosedPipe(err):
		return n, errClosedPipe
	}
	return n, fmt.Errorf("%w: %w", errOutput, err)
}

// An interruptibleReader gives up a blocked read when its context ends. The abandoned read keeps
// buf, which is safe because no later one starts.
type interruptibleReader struct {
	ctx context.Context
	r   io.Reader
	buf []byte
}

func (r *interruptibleReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	if len(r.buf) < len(p) {
		r.buf = make([]byte, len(p))
	}
	var n int
	done := make(chan error, 1)
	go func(buf []byte) {
		var err error
		n, err = r.r.Read(buf)
		done <- err
	}(r.buf[:len(p)])
	select {
	case err := <-done:
		return copy(p, r.buf[:n]), err
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
}
