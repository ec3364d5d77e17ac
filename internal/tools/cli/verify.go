package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [TABLE]",
		Short: "Check every batch and index for damage",
		Long: `Read every record and every index, and list each fault with the offsets that
it affects. Without TABLE, do so for every table. It changes nothing, and works
beside a running application. The exit status is 1 if it finds damage.`,
		Example: `  foldlog verify
  foldlog -d /mnt/backups/shop-2026-03-01 verify orders`,
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := a.survey(cmd.Context(), "verifying", repair.Verify, repair.Options{}, args)
			switch {
			case err != nil || report.Clean():
				return err
			case report.Broker:
				return errors.New("the directory is damaged; let the broker fetch those partitions from another replica")
			case !slices.ContainsFunc(report.Tables, endangered):
				return errors.New("there is damage, but no record is lost; run 'foldlog repair' while nothing writes to the store")
			}
			return errors.New("the store is damaged; " + segment.Remedy)
		},
	}
	a.addPartitionFlag(cmd)
	return cmd
}

func endangered(t repair.TableReport) bool { return t.Err != nil || t.ChangesHistory() }

type surveyFunc func(context.Context, repair.Options) (*repair.Report, error)

// survey runs verify or repair on the table in args, or on all, and prints what it found. That
// includes what an interrupted repair has done, which a second one could not tell.
func (a *app) survey(ctx context.Context, label string, run surveyFunc, opts repair.Options, args []string) (*repair.Report, error) {
	if len(args) > 0 {
		if err := a.checkName(args[0]); err != nil {
			return nil, err
		}
		opts.Covers = func(k manifest.Key) bool {
			return k.Name == args[0] && (!a.partition.given || int64(k.Partition) == a.partition.value)
		}
	} else if a.partition.given {
		return nil, usagef("--partition needs a TABLE")
	}
	advance, stop := a.lateProgress(label)
	opts.Env, opts.Dir, opts.Progress = vfs.System(), a.dir, advance
	report, err := run(ctx, opts)
	stop()
	if report == nil {
		if errors.Is(err, store.ErrNotFound) {
			err = errNoStore(err)
		}
		return nil, err
	}
	a.printSurvey(report)
	if err == nil && len(args) > 0 && len(report.Tables) == 0 {
		if err = a.errNoTable(args[0]); a.partition.given {
			err = fmt.Errorf("%w: there is no partition %d of table %q in %s", store.ErrNotFound, a.partition.value, args[0], a.dir)
		}
	}
	return report, err
}

// printSurvey leaves errors to the final Flush, so that a closed pipe cannot hide damage from the
// exit status.
func (a *app) printSurvey(report *repair.Report) {
	if len(report.Findings) > 0 {
		_ = a.report(struct {
			Damage []damageLine `json:"damage"`
		}{damageLines(report.Findings)}, "The list of tables: damaged")
		a.printFindings(report.Findings)
	}
	for _, t := range report.Tables {
		line := surveyLine{Segments: t.Segments, Records: t.Records, Bytes: t.Bytes, Damage: damageLines(t.Findings), SetAside: t.SetAside}
		line.Table = t.Name
		if numbered(report, t) {
			line.Partition = &t.Partition
		}
		summary := fmt.Sprintf("%s in %s (%s)", count(t.Records, "intact record"), count(t.Segments, "segment"), byteSize(t.Bytes))
		switch {
		case t.Err != nil:
			line.Error, summary = t.Err.Error(), t.Err.Error()
		case len(t.Findings) > 0:
			summary = "damaged, " + summary
		default:
			summary = "sound, " + summary
		}
		_ = a.report(line, surveyTitle(report, t)+": "+summary)
		a.printFindings(t.Findings)
	}
}

func numbered(report *repair.Report, t repair.TableReport) bool {
	return slices.ContainsFunc(report.Tables, func(other repair.TableReport) bool { return other.Name == t.Name && other.Partition != 0 })
}

func surveyTitle(report *repair.Report, t repair.TableReport) string {
	if numbered(report, t) {
		return t.String()
	}
	return t.Name
}

func (a *app) printFindings(findings []repair.Finding) {
	if !a.forPeople() {
		return
	}
	for _, f := range findings {
		place, problem := f.Path, f.Problem
		if inSegment(f) {
			place += fmt.Sprintf(", byte %d", f.Byte)
		}
		if !f.Lost.Empty() {
			problem = fmt.Sprintf("%s: %s", f.Lost, problem)
		}
		fmt.Fprintf(a.out, "  %s\n    %s\n", escape(place), escape(problem))
	}
}

func inSegment(f repair.Finding) bool { return f.Kind == repair.Records || f.Kind == repair.Header }

type surveyLine struct {
	subject
	Segments int          `json:"segments"`
	Records  int64        `json:"records"`
	Bytes    int64        `json:"bytes"`
	Damage   []damageLine `json:"damage"`
	SetAside []string     `json:"set_aside,omitempty"`
	Error    string       `json:"error,omitempty"`
}

type damageLine struct {
	Kind        repair.Kind `json:"kind"`
	File        string      `json:"file"`
	Byte        *int64      `json:"byte,omitempty"`
	Problem     string      `json:"problem"`
	FirstOffset *int64      `json:"first_offset,omitempty"`
	LastOffset  *int64      `json:"last_offset,omitempty"`
}

func damageLines(findings []repair.Finding) []damageLine {
	lines := make([]damageLine, len(findings))
	for i, f := range findings {
		lines[i] = (damageLine{Kind: f.Kind, File: f.Path, Problem: f.Problem})
		if inSegment(f) {
			lines[i].Byte = &f.Byte
		}
		if !f.Lost.Empty() {
			lines[i].FirstOffset = &f.Lost.From
			if f.Lost.To != repair.Unknown {
				lines[i].LastOffset = new(f.Lost.To - 1)
			}
		}
	}
	return lines
}
