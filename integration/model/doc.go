// Package model checks that every public call is linearizable with respect to a sequential model.
//
// Several goroutines make random calls on a few keys. Meanwhile a proxy loses replies, returns
// errors after applying a write and delivers requests late, and some calls are canceled. The calls
// and their results form a history. Porcupine searches for a sequential order of the calls in which
// the model returns the same results:
//
//   - A call that succeeded or was rejected takes effect between its start and its end.
//   - A call whose outcome is unknown takes effect at any time after its start, or never.
//   - A call that failed in any other way has no effect.
//
// Histories also contain operations that shorten TTLs and expire keys and fields. The test runs on
// redistest, behind a sharding proxy, on real servers, and on a real cluster with a fault-injecting
// proxy in front of each node.
//
// Each modelSpec has a file with its state type and its table of operations. To model a new call,
// add an entry to that table: it samples the arguments, and returns the library call paired with
// its model. TestSpecs_CoverEveryHandleMethod fails while a handle has a method that is in no table.
//
// The seed determines the calls and the sequence of faults, but not goroutine scheduling. For a
// longer search, run
//
//	go test ./model -model.seed=2 -model.rounds=200
package model
