package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/foldlog/foldlog/internal/kafka/auth"
	"github.com/foldlog/foldlog/store"
)

func (a *app) usersCommand() *cobra.Command {
	var user auth.User
	var keepPassword, remove bool
	cmd := &cobra.Command{
		Use:   "users FILE [NAME]",
		Short: "List or change the users of serve",
		Long: `List the users in FILE, which is for 'serve --users'. With NAME, add that user,
or replace its rights and its password. The password is asked for, or read from
standard input. A running server applies a change within a second.`,
		Example: `  foldlog users users.json shop --write orders --read products
  foldlog users users.json backup --read '*' < password.txt
  foldlog users users.json shop --remove`,
		RunE: func(cmd *cobra.Command, args []string) error {
			rights := len(user.Read)+len(user.Write) > 0
			switch {
			case len(args) == 1 && (rights || keepPassword || remove):
				return usagef("give the NAME of the user to change")
			case len(args) == 1:
				return a.listUsers(args[0])
			case remove && (rights || keepPassword):
				return usagef("--remove takes no other flag")
			case remove:
				return a.removeUser(args[0], args[1])
			case !rights:
				return usagef("say what the user may do with --read or --write, or pass --remove")
			}
			user.Name = args[1]
			return a.putUser(cmd.Context(), args[0], &user, keepPassword)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&user.Read, "read", nil, "let the user read the tables whose names start with `PREFIX`; * is all")
	flags.StringSliceVar(&user.Write, "write", nil, "let the user also write, create, configure and drop the tables under `PREFIX`")
	flags.BoolVar(&keepPassword, "keep-password", false, "replace only the rights")
	flags.BoolVar(&remove, "remove", false, "remove the user")
	return cmd
}

// A userLine is a line of the JSON that users prints.
type userLine struct {
	User    string   `json:"user"`
	Read    []string `json:"read,omitempty"`
	Write   []string `json:"write,omitempty"`
	Removed bool     `json:"removed,omitempty"`
}

func (a *app) listUsers(path string) error {
	list, err := auth.Read(path)
	if err != nil {
		return err
	}
	out := newColumns(a.out, "USER", "READS", "WRITES")
	for _, u := range list.Users {
		if a.forPeople() {
			err = out.add(u.Name, strings.Join(u.Read, ","), strings.Join(u.Write, ","))
		} else {
			err = a.printJSON(userLine{User: u.Name, Read: u.Read, Write: u.Write})
		}
		if err != nil {
			return err
		}
	}
	if !a.forPeople() {
		return nil
	}
	return out.flush()
}

func errNoUser(path, name string) error {
	return fmt.Errorf("%w: there is no user %.200q in %s", store.ErrNotFound, name, path)
}

func (a *app) removeUser(path, name string) error {
	err := auth.Edit(path, func(l *auth.List) error {
		removed := l.Remove(name)
		if !removed {
			return errNoUser(path, name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return a.report(userLine{User: name, Removed: true}, fmt.Sprintf("Removed user %s.", name))
}

func (a *app) putUser(ctx context.Context, path string, u *auth.User, keepPassword bool) error {
	if err := u.CheckRights(); err != nil {
		return err
	}
	if !keepPassword {
		password, err := a.readPassword(ctx)
		if err != nil {
			return err
		}
		if err := u.SetPassword(password); err != nil {
			return err
		}
	}
	err := auth.Edit(path, func(l *auth.List) error {
		if keepPassword {
			old := l.Find(u.Name)
			if old == nil {
				return errNoUser(path, u.Name)
			}
			u.SHA256, u.SHA512 = old.SHA256, old.SHA512
		}
		l.Put(u)
		return nil
	})
	if err != nil {
		return err
	}
	return a.report(userLine{User: u.Name, Read: u.Read, Write: u.Write}, fmt.Sprintf("Saved user %s.", u.Name))
}

// readPassword takes a file's byte order mark and line end to be no part of the password.
func (a *app) readPassword(ctx context.Context) (string, error) {
	if !a.inTerminal {
		data, err := io.ReadAll(io.LimitReader(a.stdin, 2*auth.MaxPasswordBytes))
		return strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n"), err
	}
	password, err := a.askSecretly(ctx, "Password: ")
	if err != nil {
		return "", err
	}
	again, err := a.askSecretly(ctx, "Again: ")
	if err == nil && again != password {
		err = errors.New("the two passwords differ, so nothing was changed")
	}
	return password, err
}

// askSecretly reads a line from the terminal without showing it. After Ctrl-C, the terminal shows what is typed again.
func (a *app) askSecretly(ctx context.Context, prompt string) (string, error) {
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprint(a.stderr, prompt)
	defer fmt.Fprintln(a.stderr)
	var line []byte
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(fd)
		done <- err
	}()
	select {
	case err := <-done:
		return string(line), err
	case <-ctx.Done():
		return "", errors.Join(ctx.Err(), term.Restore(fd, before))
	}
}
