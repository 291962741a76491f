package model

import (
	"reflect"
	"strings"
	"testing"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/packed"
)

// handleTypes lists the types whose methods read or write users' keys.
var handleTypes = map[string]reflect.Type{
	"Hash":        reflect.TypeFor[*counter.Hash](),
	"Quota":       reflect.TypeFor[*counter.Quota](),
	"Cart":        reflect.TypeFor[*counter.Cart](),
	"Cache":       reflect.TypeFor[*fieldcache.Cache](),
	"Field":       reflect.TypeFor[*fieldcache.Field[int64]](),
	"Initializer": reflect.TypeFor[*initkeys.Initializer](),
	"Store":       reflect.TypeFor[*packed.Store[record]](),
	"Array":       reflect.TypeFor[*packed.Array[uint8]](),
}

// exemptMethods maps each method that needs no model to the reason.
var exemptMethods = map[string]string{
	"Field.Named":       "It sends nothing.",
	"Field.WithTTL":     "It sends nothing.",
	"Field.WithTTLFrom": "It sends nothing.",
	"Field.To":          "It only builds an argument for Write.",
	"Field.Into":        "It only builds an argument for Read.",
}

func TestSpecs_CoverEveryHandleMethod(t *testing.T) {
	// Reflection does not list generic methods.
	hasModel, exists := map[string]bool{}, map[string]bool{"Hash.GetStruct": true}
	for _, spec := range specs {
		for _, name := range spec.listOperations() {
			hasModel[name] = true
		}
	}
	for typeName, handle := range handleTypes {
		for method := range handle.Methods() {
			name := typeName + "." + method.Name
			exists[name] = true
			assert.True(t, hasModel[name] || exemptMethods[name] != "", "%s has no model: add it to the operations of a modelSpec", name)
		}
	}
	for name := range exemptMethods {
		assert.True(t, exists[name] && !hasModel[name], "%s must be removed from exemptMethods", name)
	}
	for name := range hasModel {
		assert.True(t, exists[name] || !strings.Contains(name, "."), "operation %s matches no method", name)
	}
}
