package repair

import (
	"context"
	"errors"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/brokerdir"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// checkBroker checks a broker's partition. Opening it as a reader would covers its checkpoints and
// half-done swaps, but stops at the first damage. Its indexes are the broker's own affair.
func (t *table) checkBroker(ctx context.Context) error {
	p, refusal := brokerdir.Open(t.fs, t.dir, t.Key)
	if refusal == nil {
		refusal = p.Close()
	}
	if refusal != nil && !errors.Is(refusal, errs.ErrCorrupt) {
		return refusal
	}
	if err := t.checkBrokerSegments(ctx); err != nil || len(t.Findings) > 0 {
		return err
	}
	return refusal
}

func (t *table) checkBrokerSegments(ctx context.Context) (err error) {
	t.files, err = t.fs.List(t.dir)
	if err != nil {
		return err
	}
	t.files = slices.DeleteFunc(t.files, func(file string) bool {
		name, _ := segment.ParseName(file)
		return !isLog(file) || name.Staged != 0
	})
	for i, src := range t.sourcesByName() {
		src.broker = true
		c, err := t.checkSegment(ctx, t.dir, src)
		if err == nil && c.damaged {
			c, err = t.lookAgain(ctx, c, i == len(t.files)-1)
		}
		if err != nil {
			return err
		}
		t.segments = append(t.segments, c)
	}
	for i, c := range t.segments {
		t.count(c, t.segments[i+1:], 0)
	}
	return nil
}

// lookAgain drops what a running broker may have caused: a file that has gone, a write that was
// under way, and a last batch that is not yet whole.
func (t *table) lookAgain(ctx context.Context, c *checked, last bool) (*checked, error) {
	again, err := t.checkSegment(ctx, t.dir, c.source)
	if err != nil {
		return nil, err
	}
	again.findings = slices.DeleteFunc(again.findings, func(f Finding) bool {
		growing := last && f.Lost.To == Unknown && f.Problem == batch.ErrShort.Error()
		return again.fileSize == 0 || growing || !slices.Contains(c.findings, f)
	})
	return again, nil
}
