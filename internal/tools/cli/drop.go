package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/store"
)

func (a *app) dropCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:     "drop TABLE",
		Short:   "Remove a table and all its records",
		Example: `  foldlog drop scratch --yes`,
		// The table is never opened, so that a damaged one can be dropped too.
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			if err := a.requireTable(cmd.Context(), name); err != nil {
				return err
			}
			if err := a.confirm(yes, fmt.Sprintf("remove table %s and all its records", name)); err != nil {
				return err
			}
			if err := a.withStore(cmd.Context(), maintaining, func(s *store.Store) error { return s.Drop(name) }); err != nil {
				return err
			}
			return a.report(struct {
				Table   string `json:"table"`
				Dropped bool   `json:"dropped"`
			}{name, true}, fmt.Sprintf("Dropped %s.", name))
		},
	}
	addYesFlag(cmd, &yes)
	return cmd
}
