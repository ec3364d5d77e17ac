// Package proof holds only tests. They check the store's promises with real goroutines, processes
// and file systems, where package sim checks them against a simulated machine.
//
// By default each runs for a few seconds. These variables make them run longer:
//
//	FOLDLOG_KILLS=500       kills in each flush mode
//	FOLDLOG_SOAK=2m         length of the stress, linearizability and follower tests
//	FOLDLOG_DAMAGE=all      every bit and every length of every file, instead of a sample
package proof
