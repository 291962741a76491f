package main

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

// callFunc runs a job once.
type callFunc func(ctx context.Context, key string) error

// job is one task, written idiomatically for each client. It must do the
// same work on its last call as on its first.
type job struct {
	name string
	// seed has the commands that populate each key, in the syntax of newCommand.
	seed []string
	// needsFlush resets the server before each sample, for a job that creates receipts or keys.
	needsFlush bool
	rediskit   func(ctx context.Context, h *handles, key string) error
	peers      peers
}

// peers implements a job with the other clients. It is zero if they have no equivalent.
type peers struct {
	scripts []string // loaded beforehand
	goRedis func(redis.UniversalClient) callFunc
	rueidis func(rueidis.Client) callFunc
	// aside uses rueidis's cache-aside client, which takes a lease on a miss.
	aside func(rueidisaside.CacheAsideClient) callFunc
}

// jobMix is the jobs of a workload. Each call selects one at random, by weight.
// Each job has its own keys.
type jobMix struct {
	name string
	jobs []weightedJob
}

type weightedJob struct {
	job
	weight int
}

// newSingleJobMix returns a mix with one job.
func newSingleJobMix(j job) jobMix { return jobMix{j.name, []weightedJob{{j, 1}}} }

var (
	errMiss     = errors.New("miss")
	errRejected = errors.New("rejected")
)

// requireFound converts a miss to an error, so that a job cannot silently do less work.
func requireFound[V any](_ V, found bool, err error) error {
	if err == nil && !found {
		return errMiss
	}
	return err
}

// requireApplied converts a rejected write to an error.
func requireApplied(isApplied bool, err error) error {
	if err == nil && !isApplied {
		return errRejected
	}
	return err
}

func failOnLoad(context.Context) (string, error) { return "", errMiss }

func (j job) withSeed(seed []string) job {
	j.seed = seed
	return j
}
