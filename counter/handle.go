package counter

import (
	"context"
	"embed"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/engine"
	"github.com/rediskit/rediskit/internal/fail"
	"github.com/rediskit/rediskit/internal/script"
)

//go:embed lua
var luaFiles embed.FS

// reservedPrefix starts the name of each field that rediskit stores in a user's hash, such as
// a fieldcache lease or a cart's transfer marker.
const reservedPrefix = "__rediskit__:"

func isReservedField(field string) bool { return strings.HasPrefix(field, reservedPrefix) }

// handle is the state that Hash, Quota and Cart share. Its fields are copied from config, so
// that an Option cannot modify a handle after construction.
type handle struct {
	engine *engine.Handle
	bounds bounds
	expiry Expiry
	clock  *serverClock
}

// newHandle applies opts for the named constructor. acceptedOptions lists the type-specific
// options that the constructor accepts.
func newHandle(constructor string, rdb redis.UniversalClient, opts []Option, acceptedOptions ...string) (handle, config, error) {
	c := config{engine: engine.DefaultSettings(), bounds: unbounded, maxLines: MaxFields, maxTicketAge: defaultMaxTicketAge}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	for _, option := range c.typeSpecificOptions {
		if !slices.Contains(acceptedOptions, option) {
			c.err = fail.Invalid("%s is not an option of %s", option, constructor)
		}
	}
	h, err := handle{bounds: c.bounds, expiry: c.expiry, clock: new(serverClock)}, c.err
	if err == nil {
		h.engine, err = engine.NewHandle(rdb, c.engine)
	}
	return h, c, fail.Op(constructor, "", "", err)
}

// runOp runs an operation that may set an expiry. A "clock" rejection corrects h.clock, so the
// operation is then sent once more, with calendar boundaries around the server's time.
func (h *handle) runOp[A, R any](ctx context.Context, op *engine.Op[A, R], in engine.Input[A]) (R, error) {
	result, err := op.Do(ctx, h.engine, in)
	if isClockRejection(err) {
		return op.Do(ctx, h.engine, in)
	}
	return result, err
}

// errDeadlinePassed is the error for a "clock" rejection. The cause of a first one may be clock skew,
// so runOp returns only the second.
var errDeadlinePassed = fail.Invalid("the expiry's deadline has passed by the server's clock")

func isClockRejection(err error) bool {
	return err != nil && errors.Is(err, errDeadlinePassed) && !errors.Is(err, rediskit.ErrOutcomeUnknown)
}

// decodeRejection converts the rejections that the scripts share to errors. The details of
// "not integer", "bound" and "full" are the stored value and the field. It returns nil if reply
// is not a rejection, or if only a coalesced sum, and not delta itself, exceeded a limit.
func (h *handle) decodeRejection(reply engine.Reply, delta int64) error {
	switch reply.Rejection {
	case "":
		return nil
	case "clock":
		if unixMillis, err := strconv.ParseInt(reply.Detail(0), 10, 64); err == nil {
			h.clock.set(unixMillis)
		}
		return errDeadlinePassed
	case "not integer":
		return decodeValueError(reply)
	case "bound", "full":
		value, err := parseInteger(reply.Detail(1), reply.Detail(0))
		if err == nil {
			err = h.bounds.checkAdd(value, delta)
		}
		if err == nil && reply.Rejection == "full" && delta > 0 {
			return ErrCartFull
		}
		return err
	}
	return engine.NewUnexpectedReplyError(reply.Value)
}

// decodeValueError converts a "not integer" rejection.
func decodeValueError(rejection engine.Reply) error {
	return &ValueError{Field: rejection.Detail(1), Value: rejection.Detail(0)}
}

// newAddOp declares a scripted add whose reply is the old value. fingerprintName is part of
// the stored format of its receipts.
func (h *handle) newAddOp(addScript *script.Operation, fingerprintName string, encodeShared func(*engine.Request)) *engine.Op[engine.NoArgs, int64] {
	return &engine.Op[engine.NoArgs, int64]{
		Script: addScript, EncodeShared: encodeShared, Coalesce: engine.CoalesceSum,
		Encode:      func(r *engine.Request, in engine.PlainInput) { r.Keys(in.Key).Args(in.Field, in.Amount) },
		Fingerprint: func(d *engine.Digest, in engine.PlainInput) { d.Text(fingerprintName, in.Field).Int(in.Amount) },
		SucceedsUncoalesced: func(rejection engine.Reply, in engine.PlainInput) bool {
			return h.decodeRejection(rejection, in.Amount) == nil
		},
		Decode: func(reply engine.Reply, in engine.PlainInput) (int64, error) {
			if err := h.decodeRejection(reply, in.Amount); err != nil {
				return 0, err
			}
			text, _ := reply.Value.(string)
			oldValue, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return 0, engine.NewUnexpectedReplyError(reply.Value)
			}
			return oldValue + reply.PrefixSum + in.Amount, nil
		},
	}
}
