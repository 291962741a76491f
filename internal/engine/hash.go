package engine

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// HashGet reads one field with HGET. The result is a string, or nil if the field does not exist.
var HashGet = &Op[NoArgs, any]{
	Kind: Read, Coalesce: CoalesceIdentical,
	Encode: func(r *Request, in PlainInput) { r.Args("hget", in.Key, in.Field) },
	Decode: DecodeValue[NoArgs, any],
}

// HashGetAll reads a hash with HGETALL.
var HashGetAll = &Op[NoArgs, map[string]string]{
	Kind: Read, Bulk: true,
	Encode: func(r *Request, in PlainInput) { r.Args("hgetall", in.Key) },
	parser: func(ctx context.Context, args []any) redis.Cmder { return redis.NewMapStringStringCmd(ctx, args...) },
	Decode: func(reply Reply, _ PlainInput) (map[string]string, error) {
		cmd, err := As[*redis.MapStringStringCmd](reply.Value)
		if err != nil {
			return nil, err
		}
		return cmd.Val(), nil
	},
}
