package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/admin"
	"github.com/foldlog/foldlog/internal/engine/archive"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/archive/s3"
)

func (a *app) archiveCommand() *cobra.Command {
	var opts archive.Options
	var once bool
	cmd := &cobra.Command{
		Use:   "archive URL",
		Short: "Ship every change to a directory or an S3 bucket",
		Long: `Ship the store to URL as it changes, beside the application, until Ctrl-C. URL
is a directory or s3://bucket/prefix, with the usual AWS variables for the
credentials and the endpoint. 'foldlog restore' makes a store of any shipment.

A write is acknowledged before it is shipped, so the loss of the machine can
cost the last seconds.`,
		Example: `  foldlog -d /var/lib/shop archive s3://backups/shop --keep 7d
  foldlog -d /var/lib/shop archive /mnt/archive/shop --once`,
		ValidArgsFunction: completeDirectory,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.archive(cmd.Context(), args[0], opts, once) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&once, "once", false, "ship what there is, and end")
	flags.Var((*interval)(&opts.Every), "every", "the time from one shipment to the next (default 1s)")
	flags.Var((*interval)(&opts.Keep), "keep", "prune what no restore this far back needs (default keep all)")
	flags.Var((*interval)(&opts.BaseEvery), "base-every", "the time between copies of the whole store (default 1d, or --keep if less)")
	cmd.MarkFlagsMutuallyExclusive("once", "every")
	return cmd
}

// An interval is a flag that holds a time with its unit.
type interval time.Duration

func (i *interval) Set(text string) error {
	d, err := settings.ParseInterval(text)
	*i = interval(d)
	return err
}

func (i *interval) String() string { return "" }
func (i *interval) Type() string   { return "INTERVAL" }

func openArchive(url string) (*archive.Archive, error) {
	scheme, _, remote := strings.Cut(url, "://")
	switch {
	case remote && strings.EqualFold(scheme, "s3"):
		opened, err := s3.Open(url)
		return (*archive.Archive)(opened), err
	case vfs.CheckLocal(url) != nil:
		return nil, usagef("an archive is in a directory or at s3://bucket/prefix, and no other URL will do; a server's address goes in AWS_ENDPOINT_URL")
	}
	return archive.InDirectory(vfs.System(), url)
}

// serviceLogger is for a command that runs until it is stopped, and so gives its lines their time.
func (a *app) serviceLogger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: "foldlog", Output: a.stderr})
}

func (a *app) archive(ctx context.Context, url string, opts archive.Options, once bool) error {
	if _, err := a.tables(ctx); err != nil {
		return err
	}
	to, err := openArchive(url)
	if err != nil {
		return err
	}
	source := &neighbour{app: a, quiet: once}
	defer source.closeFiles()
	if !once {
		opts.Logger = a.serviceLogger()
		a.notef("archiving %s to %s", a.dir, to.URL())
		return to.Run(ctx, source, opts)
	}
	bar := a.startProgress("shipping", unknownTotal)
	shipped, err := to.Once(ctx, source, opts)
	bar.stop()
	if err != nil {
		return err
	}
	at := shipped.Time.Format(archive.TimeLayout)
	sentence := fmt.Sprintf("Shipped %s to %s, which now ends with shipment %d of %s.", byteSize(shipped.Bytes), url, shipped.Seq, at)
	if shipped.Bytes == 0 {
		sentence = fmt.Sprintf("Nothing has changed since shipment %d of %s.", shipped.Seq, at)
	}
	return a.report(struct {
		URL      string `json:"url"`
		Shipment int64  `json:"shipment"`
		Time     string `json:"time"`
		Bytes    int64  `json:"bytes"`
	}{url, shipped.Seq, at, shipped.Bytes}, sentence)
}

// A neighbour is the store as an archiver beside the application sees it. Applications come and go, so
// it looks for the admin socket each time, and otherwise reads the files.
type neighbour struct {
	*app
	files *store.Store // It is open while no socket answers.
	quiet bool         // There is no need to say that none does.
}

func (n *neighbour) Dir() string { return n.dir }

func (n *neighbour) closeFiles() {
	if n.files != nil {
		_ = n.files.Close() // It was only read.
		n.files = nil
	}
}

func (n *neighbour) TakeInstant(ctx context.Context) (archive.Instant, error) {
	client, err := admin.Dial(ctx, n.dir)
	if err != nil {
		return n.instantOfFiles(ctx, err)
	}
	if n.files != nil && !n.quiet {
		n.notef("the admin socket answers now")
	}
	n.closeFiles()
	instant, err := client.TakeInstant(ctx)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return instant, nil
}

func (n *neighbour) instantOfFiles(ctx context.Context, noSocket error) (_ archive.Instant, err error) {
	if n.files == nil {
		n.files, err = n.openStore(ctx, reading)
		if err != nil {
			return nil, err
		}
		if !n.quiet {
			n.notef("reading the store's files, since %v; a shipment then needs a moment in which at most one table changes", noSocket)
		}
	}
	return archive.Opened((*manager.Manager)(n.files)).TakeInstant(ctx)
}

func (n *neighbour) Note(ctx context.Context, status manager.ArchiveStatus) {
	// An application that is frozen, or has gone, has no use for it.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if client, err := admin.Dial(ctx, n.dir); err == nil {
		_ = client.NoteArchive(ctx, status)
		_ = client.Close()
	}
}
