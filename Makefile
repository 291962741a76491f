GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0

.PHONY: test lint bench bench-calls

# with-servers exits 77 if it cannot start a server.
test:
	go test -race ./...
	cd otelrediskit && go test -race ./...
	@cd integration && ../scripts/with-servers "containers processes" go test -race -count=1 -timeout=45m ./...; \
	status=$$?; \
	if [ $$status -eq 77 ] && [ -z "$$CI" ]; then \
		echo "SKIPPED: all tests on real servers (integration/). Only the miniredis tier ran."; \
	else exit $$status; fi

lint:
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "Not formatted: $$unformatted"; exit 1; }
	go build ./... && go vet ./... && go run $(GOLANGCI_LINT) run ./...
	cd otelrediskit && go build ./... && go vet ./... && go run $(GOLANGCI_LINT) run ./...
	cd integration && go build ./... && go vet ./... && go run $(GOLANGCI_LINT) run ./...

# Processes come first: a container's port forwarding would be measured too.
bench:
	cd integration && ../scripts/with-servers "processes containers" go run ./bench $(BENCHFLAGS)

bench-calls:
	cd integration && ../scripts/with-servers "processes containers" go test -run='^$$' -bench=Calls -benchtime=300ms .
