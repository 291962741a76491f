package main

import (
	"context"

	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/versioncheck"
)

// versioncheckCalls have no peers. All but Refresh read from memory.
var versioncheckCalls = []job{
	{
		name: "Checker.Refresh",
		rediskit: func(ctx context.Context, h *handles, _ string) error {
			return assert.GetError(h.checker.Refresh(ctx))
		},
	},
	{
		name: "Checker.Report",
		rediskit: func(ctx context.Context, h *handles, _ string) error {
			return assert.GetError(h.checker.Report(ctx))
		},
	},
	{
		name: "Checker.Require",
		rediskit: func(ctx context.Context, h *handles, _ string) error {
			return h.checker.Require(ctx, versioncheck.HGetEx)
		},
	},
	{
		name: "Checker.Supports",
		rediskit: func(ctx context.Context, h *handles, _ string) error {
			return requireApplied(h.checker.Supports(ctx, versioncheck.HGetEx))
		},
	},
	{
		name: "Flag.Enabled",
		rediskit: func(ctx context.Context, h *handles, _ string) error {
			return requireApplied(h.flag.Enabled(ctx), nil)
		},
	},
	{
		name: "Flag.Why",
		rediskit: func(ctx context.Context, h *handles, _ string) error {
			return h.flag.Why(ctx)
		},
	},
}
