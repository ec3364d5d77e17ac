// Package store is an embedded key-value store in which the log is the database. Keyed records go
// into a segmented log in Kafka's file format, which rolls, retains and compacts by Kafka's rules,
// and a table's state is what its records add up to.
//
// Everything is safe for concurrent use unless it says otherwise. Bytes passed in are not kept
// after the call. Bytes handed out belong to the caller, and stay valid after compaction and Close,
// unless the caller has asked to borrow them.
//
// An iterator yields at most one error, last. Breaking out of a loop frees all that it held, and an
// iterator that is never ranged over holds nothing. A loop body may call any method, Close included.
package store
