package group

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// Commit stores all of commits or none, and returns once they are durable. It ignores their Group.
func (c *Coordinator) Commit(from Caller, name string, who Identity, commits []Commit) error {
	how := access{shared: true}
	if who.Generation >= 0 {
		how.missing = kerr.IllegalGeneration
	}
	err := c.with(from, name, how, func(e *entry, _ time.Time) error {
		if err := e.mayCommit(who); err != nil {
			return err
		}
		records, err := c.changedBy(name, commits)
		if err != nil || len(records) == 0 {
			return err
		}
		if !e.stored.Load() {
			record, err := encode(groupKey(name), e.durable())
			if err != nil {
				return err
			}
			records = append(records, record)
		}
		if err := c.ledger.write(records...); err != nil {
			return err
		}
		e.stored.Store(true)
		return nil
	})
	if errors.Is(err, errs.ErrTooLarge) {
		return fmt.Errorf("%w: commit fewer partitions at a time", kerr.InvalidCommitOffsetSize)
	}
	return err
}

// changedBy returns the records of the commits that differ from what is stored. An idle consumer
// repeats its commits every few seconds, and each write costs a sync.
func (c *Coordinator) changedBy(name string, commits []Commit) (records []batch.Record, _ error) {
	seen := make(map[uint64]bool, len(commits))
	for _, commit := range slices.Backward(commits) { // The last one for a partition counts.
		if seen[commit.Table] {
			continue
		}
		seen[commit.Table], commit.Group = true, name
		record, err := encode(commitKey(name, commit.Table), commit)
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	err := c.ledger.read(func(s *state.State) error {
		records = slices.DeleteFunc(records, func(r batch.Record) bool {
			stored, err := get(s, string(r.Key))
			return err == nil && bytes.Equal(stored, r.Value) // One that cannot be read is replaced.
		})
		return nil
	})
	return records, err
}

// reading runs read, unless there is no such group.
func (c *Coordinator) reading(from Caller, name string, read func() error) error {
	err := c.with(from, name, access{shared: true, missing: kerr.GroupIDNotFound}, func(*entry, time.Time) error { return read() })
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil
	}
	return err
}

// Committed returns those of a group's commits that are for the given tables.
func (c *Coordinator) Committed(from Caller, name string, tables []uint64) (commits []Commit, err error) {
	err = c.reading(from, name, func() error {
		return c.ledger.read(func(s *state.State) error {
			for _, table := range tables {
				key := commitKey(name, table)
				data, err := get(s, key)
				if err == nil && data != nil {
					var commit Commit
					commit, err = decode[Commit](key, data)
					commits = append(commits, commit)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
	return commits, err
}

// AllCommitted returns every commit of a group.
func (c *Coordinator) AllCommitted(from Caller, name string) (commits []Commit, err error) {
	err = c.reading(from, name, func() (err error) {
		commits, err = c.ledger.validCommits(commitsOf(name))
		return err
	})
	return commits, err
}

// Delete removes a group that has no members, with its commits.
func (c *Coordinator) Delete(from Caller, name string) error {
	return c.with(from, name, access{missing: kerr.GroupIDNotFound}, func(e *entry, _ time.Time) error {
		if e.phase != empty {
			return kerr.NonEmptyGroup
		}
		keys, err := c.commitKeys(name)
		if err != nil {
			return err
		}
		return c.remove(e, keys)
	})
}

func (c *Coordinator) commitKeys(name string) (keys []string, err error) {
	err = c.ledger.read(func(s *state.State) error {
		return scan(s, commitsOf(name), func(_ string, commit Commit) { keys = append(keys, commitKey(name, commit.Table)) })
	})
	return keys, err
}

// remove needs the entry's lock. The group's own record goes last, so that no commit is left without one.
func (c *Coordinator) remove(e *entry, commitKeys []string) error {
	if e.stored.Load() || len(commitKeys) > 0 {
		if err := c.ledger.remove(append(commitKeys, groupKey(e.name))); err != nil {
			return err
		}
	}
	for id := range e.invited {
		e.uninvite(id)
	}
	e.phase = dead
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.groups, e.name)
	return nil
}

// Sweep frees what has no use any more: the commits for dropped tables, and the groups that have
// neither members nor commits. It reads every commit.
func (c *Coordinator) Sweep() error {
	var void []string
	committed := map[string]bool{}
	err := c.ledger.eachCommit(commitPrefix, func(commit Commit, valid bool) {
		if valid {
			committed[commit.Group] = true
		} else {
			void = append(void, commitKey(commit.Group, commit.Table))
		}
	})
	if err == nil {
		err = c.ledger.remove(void)
	}
	if err != nil {
		return err
	}
	entries, err := c.all()
	for _, e := range entries {
		if err == nil && !committed[e.name] {
			err = c.removeIfUnused(e)
		}
	}
	return err
}

func (c *Coordinator) removeIfUnused(e *entry) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.phase != empty || len(e.invited) > 0 {
		return nil
	}
	keys, err := c.commitKeys(e.name) // It may have committed since the sweep began.
	if err != nil || len(keys) > 0 {
		return err
	}
	return c.remove(e, nil)
}
