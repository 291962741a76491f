package recipes

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/rediskit/rediskit/counter"
)

// admitRequest reports whether the tenant's plan allows the request. If not, it writes the response.
func admitRequest(w http.ResponseWriter, r *http.Request, quota *counter.Quota, tenant string) bool {
	decision, err := quota.TakeAll(r.Context(),
		counter.Claim{Key: "{" + tenant + "}:minute", N: 1, Limit: 60, Window: counter.Window(time.Minute)},
		counter.Claim{Key: "{" + tenant + "}:month", N: 1, Limit: 10_000, Window: counter.Monthly(time.UTC)},
	)
	if err != nil {
		http.Error(w, "try again later", http.StatusServiceUnavailable)
		return false
	}
	if decision.ExceedsLimit {
		http.Error(w, "the plan does not include this", http.StatusForbidden)
	} else if !decision.Allowed {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(decision.RetryAfter.Seconds()))))
		http.Error(w, "plan limit reached", http.StatusTooManyRequests)
	}
	return decision.Allowed
}

var errOverBudget = errors.New("over budget")

// runMetered runs work if estimate fits the budget, and then charges the actual cost.
func runMetered(ctx context.Context, budget *counter.Quota, key string, estimate int64, work func() (cost int64, err error)) error {
	usage, err := budget.Take(ctx, key, estimate, 100_000)
	if err != nil {
		return err
	}
	if !usage.Allowed {
		return errOverBudget
	}
	cost, workErr := work()

	// The estimate must be corrected even if the request was canceled.
	_, err = budget.Settle(context.WithoutCancel(ctx), key, usage.Ticket, cost)
	return errors.Join(workErr, err)
}

// flushViews moves the counts of the hash "views" into the table of that name.
func flushViews(ctx context.Context, views *counter.Hash, db *sql.DB) error {
	return views.Drain(ctx, "views", func(ctx context.Context, batchID string, counts map[string]int64) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()

		err = tx.QueryRowContext(ctx, `INSERT INTO batches (id) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id`, batchID).Scan(new(string))
		if errors.Is(err, sql.ErrNoRows) {
			return nil // An earlier run committed this batch, and stopped before deleting it from Redis.
		}
		if err != nil {
			return err
		}
		for page, count := range counts {
			// A name that the database rejects would block this batch and all later ones.
			// PostgreSQL rejects NUL, invalid UTF-8, and long values in an index.
			page = strings.ToValidUTF8(strings.ReplaceAll(page[:min(len(page), 500)], "\x00", "?"), "?")
			_, err := tx.ExecContext(ctx, `INSERT INTO views (page, n) VALUES ($1, $2)
				ON CONFLICT (page) DO UPDATE SET n = views.n + excluded.n`, page, count)
			if err != nil {
				return err
			}
		}
		return tx.Commit()
	})
}
