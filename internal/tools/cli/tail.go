package cli

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) tailCommand() *cobra.Command {
	var from start
	var follow, ignoreRemoved bool
	var decode decoding
	cmd := &cobra.Command{
		Use:   "tail TABLE [PREFIX]",
		Short: "List changes in offset order, or follow them",
		Long: `List puts and deletes in offset order, up to the end of the log; with -f, go on
until Ctrl-C. --from takes oldest (the default), current (each live key's last
record, then every change), newest, an offset or a time.`,
		Example: `  foldlog tail orders --from 2026-03-01T09:00:00Z
  foldlog tail -f orders order/ --from newest`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withTopic(cmd.Context(), reading, args[0], func(t *topic) error {
				if from.offset.given {
					if err := t.requireOne("--from with an offset"); err != nil {
						return err
					}
				}
				return a.printRecords(t, decode, func(p *printer) error {
					feed := newFeed(t, store.SubscribeOptions{Prefix: optional(args, 1), From: from.position, IgnoreRemovedDeletes: ignoreRemoved}, p)
					if follow {
						return feed.follow(cmd.Context())
					}
					return feed.toEnd(cmd.Context(), func(part, int64) {})
				})
			})
		},
	}
	cmd.Flags().Var(&from, "from", "where to start: oldest, current, newest, `OFFSET|TIME`")
	completeFlag(cmd, "from", "oldest", "current", "newest")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "wait for new records")
	cmd.Flags().BoolVar(&ignoreRemoved, "ignore-removed-deletes", false, "go on where the cleaner has removed a delete")
	decode.addTo(cmd)
	a.addPartitionFlag(cmd)
	return cmd
}

// A start is the flag --from.
type start struct {
	moment
	position store.Position
}

func (s *start) Set(text string) error {
	*s = start{}
	switch strings.ToLower(text) {
	case "oldest":
		s.position = store.Oldest()
	case "current":
		s.position = store.Current()
	case "newest":
		s.position = store.Newest()
	default:
		if s.moment.Set(text) != nil {
			return errors.New("it must be oldest, current, newest, an offset, or a time such as 2026-03-01T09:30:00Z")
		}
		s.position = store.AtTime(s.time)
		if s.offset.given {
			s.position = store.AtOffset(s.offset.value)
		}
	}
	return nil
}

// A feed prints the changes to a topic.
type feed struct {
	topic  *topic
	wanted store.SubscribeOptions

	mu  sync.Mutex // guards out while partitions are followed side by side
	out *printer
}

func newFeed(t *topic, wanted store.SubscribeOptions, out *printer) *feed {
	wanted.Borrow = true // A record is printed, or copied into a row, before the next comes.
	return &feed{topic: t, wanted: wanted, out: out}
}

// nameTheFlag has an error name the flag where the store names its option.
func nameTheFlag(err error) error {
	return rephrased{strings.Replace(err.Error(), "set IgnoreRemovedDeletes", "pass --ignore-removed-deletes to 'foldlog tail'", 1), err}
}

// toEnd prints one partition after another, and tells reached how far it is in each.
func (f *feed) toEnd(ctx context.Context, reached func(p part, offset int64)) error {
	for _, p := range f.topic.parts {
		for ev, err := range p.SubscribeWith(ctx, f.wanted) {
			if err != nil {
				return nameTheFlag(err)
			}
			if ev.Kind == store.KindCaughtUp {
				break
			}
			if err := f.print(p, ev); err != nil {
				return err
			}
			reached(p, ev.Next.Offset())
		}
	}
	return nil
}

// follow prints until a partition fails or ctx ends, which is how a user stops it and so no error.
func (f *feed) follow(ctx context.Context) error {
	following, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var partitions sync.WaitGroup
	for _, p := range f.topic.parts {
		partitions.Go(func() { stop(f.followPartition(following, p)) })
	}
	partitions.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(following)
}

func (f *feed) followPartition(ctx context.Context, p part) error {
	live := false
	for ev, err := range p.SubscribeWith(ctx, f.wanted) {
		if err != nil {
			return nameTheFlag(err)
		}
		live = live || ev.Kind == store.KindCaughtUp
		f.mu.Lock()
		if err = f.print(p, ev); err == nil && live && !ev.More {
			err = f.out.flush()
		}
		f.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *feed) print(p part, ev store.Event) error {
	switch ev.Kind {
	case store.KindPut, store.KindDelete:
		return f.out.print(p, ev.Record)
	case store.KindTrim:
		err := f.out.flush()
		f.out.notef("%s: the records before offset %d have expired or been trimmed", f.topic.title(p), ev.Offset)
		return err
	}
	return nil
}
