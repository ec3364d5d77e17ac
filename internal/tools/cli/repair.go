package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/tools/repair"
)

func (a *app) repairCommand() *cobra.Command {
	var opts repair.Options
	cmd := &cobra.Command{
		Use:   "repair [TABLE]",
		Short: "Set damage aside and keep every intact batch",
		Long: `Make a damaged store usable again. Every intact batch is kept at its offset,
damaged bytes move to files named foldlog.damaged.*, and the offsets lost are
reported. Without TABLE, repair every table. Nothing else may be writing.

Where a record is lost, an older value of its key may show again, and where a
delete is lost, the key. Prefer a backup if you have a recent one.`,
		Example: `  foldlog repair --dry-run
  foldlog repair orders`,
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := a.survey(cmd.Context(), "repairing", repair.Repair, opts, args)
			if report == nil {
				return err
			}
			failed := a.explainRepair(report, opts.DryRun)
			switch {
			case err != nil:
				return err
			case failed > 0:
				return fmt.Errorf("%d of %s cannot be repaired; see the reasons above", failed, count(len(report.Tables), "table"))
			case opts.DryRun && !report.Clean():
				return errors.New("nothing was changed; run it again without --dry-run to repair")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "only say what would be kept and lost")
	cmd.Flags().StringArrayVar(&opts.ExtraDirs, "extra-dir", nil, "also look in `DIR` for tables that the store does not list; may be repeated")
	_ = cmd.MarkFlagDirname("extra-dir") // fails only for a flag that does not exist
	a.addPartitionFlag(cmd)
	return cmd
}

// explainRepair says what the repair means for the store's users, and counts the tables that failed.
func (a *app) explainRepair(report *repair.Report, dryRun bool) (failed int) {
	prefix := ""
	if dryRun {
		prefix = "after a repair, "
	}
	if len(report.Findings) > 0 {
		a.notef("%sthe store lists every table that was found, which may bring back a dropped one; "+
			"for tables on other disks, repair with --extra-dir", prefix)
	}
	for _, t := range report.Tables {
		title := surveyTitle(report, t)
		if t.Err != nil {
			failed++
			if !a.forPeople() {
				a.notef("%s: %v", title, t.Err)
			}
			continue
		}
		for _, note := range consequences(&t) {
			a.notef("%s: %s%s", title, prefix, note)
		}
	}
	return failed
}

func consequences(t *repair.TableReport) (notes []string) {
	if lost := t.Lost(); len(lost) > 0 {
		notes = append(notes, fmt.Sprintf("what was at %s is lost; an older value or a deleted key may show again", listRanges(lost)))
	}
	if t.Has(repair.Foreign) {
		notes = append(notes, "it has a segment that is not the one last written; an older value or a deleted key may show again")
	}
	if t.Has(repair.Metadata) {
		notes = append(notes, fmt.Sprintf("its settings are lost, so it keeps history and expires nothing, and trimmed records may be back; "+
			"set them again, as with 'foldlog config %s cleanup.policy=compact'", t.Name))
	}
	if t.ChangesHistory() {
		notes = append(notes, "saved positions in it are refused, so its subscribers and projections must start again")
	} else if len(t.Findings) > 0 {
		notes = append(notes, "it is sound again, and no record is lost")
	}
	if len(t.SetAside) > 0 {
		notes = append(notes, fmt.Sprintf("the damaged bytes are in %s*; remove those files once you no longer need them",
			filepath.Join(filepath.Dir(t.SetAside[0]), repair.AsidePrefix)))
	}
	return notes
}

func listRanges(ranges []repair.Range) string {
	const most = 5 // The findings above the note have them all.
	var texts []string
	for _, r := range ranges[:min(len(ranges), most)] {
		texts = append(texts, r.String())
	}
	if len(ranges) > most {
		texts = append(texts, count(len(ranges)-most, "more range"))
	}
	return strings.Join(texts, ", ")
}
