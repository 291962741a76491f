package engine

import (
	"reflect"

	"github.com/rediskit/rediskit/internal/goredis"
)

// GetShared returns the one T that all handles of h's client share. The first call
// creates it as a zero T, and it lives as long as any of those handles.
func (h *Handle) GetShared[T any]() *T {
	value, _ := h.shared.LoadOrStore(reflect.TypeFor[T](), new(T))
	return value.(*T) //nolint:errcheck // The map's key is the type of its value.
}

// GetClient returns the wrapper of h's go-redis client, with its topology and options.
func (h *Handle) GetClient() *goredis.Client { return h.client }
