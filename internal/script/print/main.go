// Command print writes an assembled Lua script to standard output. Without a name, it
// lists the operations.
//
//	go run ./internal/script/print [-batch] [-once] [-retry] [NAME]
package main

import (
	"flag"
	"fmt"
	"log"
	"slices"

	// These packages declare their operations when they are initialized.
	_ "github.com/rediskit/rediskit/counter"
	_ "github.com/rediskit/rediskit/fieldcache"
	_ "github.com/rediskit/rediskit/initkeys"
	"github.com/rediskit/rediskit/internal/script"
	_ "github.com/rediskit/rediskit/packed"
)

func main() {
	var variant script.Variant
	for name, option := range map[string]script.Variant{"batch": script.Batch, "once": script.Once, "retry": script.Once | script.Retry} {
		flag.BoolFunc(name, "print the "+name+" variant", func(string) error {
			variant |= option
			return nil
		})
	}
	flag.Parse()

	operations := script.ListOperations()
	if flag.NArg() == 0 {
		for _, op := range operations {
			fmt.Println(op.Name)
		}
		return
	}
	index := slices.IndexFunc(operations, func(op *script.Operation) bool { return op.Name == flag.Arg(0) })
	if index < 0 {
		log.Fatalf("no operation is named %q; run without a name to list them", flag.Arg(0))
	}
	fmt.Print(operations[index].GetScript(variant).Source)
}
