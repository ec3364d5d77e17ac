package refs_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/refs"
)

func TestBriefFreesOnceAndNeverUnderAHolder(t *testing.T) {
	for range 2000 {
		var count refs.Brief
		var frees atomic.Int32
		var holders sync.WaitGroup
		for range 4 {
			holders.Go(func() {
				for range 50 {
					stripe, ok := count.Enter()
					if ok && frees.Load() != 0 {
						assert.Fail(t, "freed under a holder")
					}
					if count.Leave(stripe) {
						frees.Add(1)
					}
				}
			})
		}
		if count.Retire() {
			frees.Add(1)
		}
		holders.Wait()
		require.EqualValues(t, 1, frees.Load())
	}
}
