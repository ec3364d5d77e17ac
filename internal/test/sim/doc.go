// Package sim runs the real store on a simulated machine and checks it against a model.
//
// A run performs steps (writes, cleaning, trims, reads, restarts and so on) on one goroutine, so
// its seed decides everything. Before a file operation the run may make that call fail, kill the
// process, read the store from within the call, or fork: copy the machine as a crash at that
// instant would leave it, recover the copy, check it, work on it and crash it again.
//
// Between steps it also does what operators do. It goes back to a copy or a backup while the mirrors
// stay where they are (restore.go), ruins a copy of the store (copies.go), and removes a file under the
// writer (vanish.go). A projection, a consumer and an aggregate run on top, each in its own file.
// Leases expire in a table of their own (expiry.go).
//
// The model (model.go) keeps every record ever written, and bounds how far the store may differ:
// which writes must survive a kill and which a power cut, how far the log start may have moved,
// and which records cleaning may have taken. After every step and every recovery, each way of
// reading a table must show one state within those bounds (check.go).
//
// The tests read these variables:
//
//	FOLDLOG_SEED=n         replay a run
//	FOLDLOG_SIM_TIME=10m   how long TestRandomRuns lasts
//	FOLDLOG_SIM_PLANT=1    run TestPlantedBugsAreCaught, which compiles a faulty engine for each bug
package sim
