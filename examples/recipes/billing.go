package recipes

import (
	"context"
	"math"
	"time"

	"github.com/rediskit/rediskit/counter"
)

// toMicroUnits converts a fractional cost to millionths, which counters add exactly.
func toMicroUnits(cost float64) int64 { return int64(math.Round(cost * 1e6)) }

// recordCharge adds the cost of one request to the customer's bill for the month in which it started.
func recordCharge(ctx context.Context, bills *counter.Hash, customer, requestID string, start time.Time, cost float64) error {
	key := "bill:" + start.UTC().Format("2006-01")
	// The charge must be recorded even if the customer has disconnected.
	_, err := bills.AddOnce(context.WithoutCancel(ctx), key, customer, toMicroUnits(cost), customer+" "+requestID)
	return err
}
