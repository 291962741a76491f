package loadgroup

// PanicError is the error of a load that panicked or called runtime.Goexit.
type PanicError struct {
	// Value is the argument of panic, or nil for runtime.Goexit.
	Value any
	Stack []byte
}

func (*PanicError) Error() string { return "the loader panicked" }

// RunIsolated runs user code on a new goroutine and waits for it, so that neither a panic nor
// runtime.Goexit in it affects the calling goroutine. It discards the panic.
func RunIsolated(run func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() { _ = recover() }()
		run()
	}()
	<-done
}
