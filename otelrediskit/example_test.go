package otelrediskit_test

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/otelrediskit"
	"github.com/rediskit/rediskit/redistest"
)

func ExampleNewTracer() {
	server, _ := redistest.Run()
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	spans := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))

	tracer, err := otelrediskit.NewTracer()
	if err != nil {
		panic(err)
	}
	views, err := counter.New(rdb, counter.WithTracer(tracer))
	if err != nil {
		panic(err)
	}

	fmt.Println(views.Add(context.Background(), "views", "home", 1))
	fmt.Println(spans.Ended()[0].Name())
	// Output:
	// 1 <nil>
	// counter.Add
}
