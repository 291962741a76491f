package respproxy

// A Rule selects the Action for a request. Each connection calls it from its own
// goroutine, and reads nothing more until it returns, so a rule that blocks
// simulates a slow network.
type Rule func(Request) Action

// WithKeys returns a rule that applies action to every request that has a key, and
// forwards the others, such as handshakes.
func WithKeys(action Action) Rule {
	return func(request Request) Action {
		if len(request.Keys()) == 0 {
			return Forward()
		}
		return action
	}
}

// Action determines whether a request reaches its backend, and what its client receives.
type Action struct {
	delivery         delivery
	errorText        string
	rawReply         string
	closesConnection bool
	release          <-chan struct{}
}

type delivery int

const (
	deliverNow delivery = iota
	deliverLater
	deliverNever
)

// Forward applies the request and returns its reply.
func Forward() Action { return Action{} }

// ApplyThenFail applies the request and replies with an error, such as "upstream
// failure". In a transaction the error replaces the reply to EXEC.
func ApplyThenFail(errorText string) Action { return Action{errorText: errorText} }

// ApplyThenClose applies the request and closes the connection in place of a
// reply. As whenever the proxy closes a connection, the rest of the pipeline is not applied.
func ApplyThenClose() Action { return Action{closesConnection: true} }

// ApplyThenStall applies the request and withholds its reply, and all later ones,
// until release is closed.
func ApplyThenStall(release <-chan struct{}) Action { return Action{release: release} }

// Reject replies to each command of the request with an error, such as "unsupported
// command", and applies nothing.
func Reject(errorText string) Action { return Action{delivery: deliverNever, errorText: errorText} }

// Reply applies nothing and sends resp verbatim. It must contain one encoded reply
// for each command of the request.
func Reply(resp string) Action { return Action{delivery: deliverNever, rawReply: resp} }

// CloseConnection closes the connection and applies nothing.
func CloseConnection() Action { return Action{delivery: deliverNever, closesConnection: true} }

// DelayThenFail replies with an error now, and stores the request for
// [Proxy.DeliverDelayed].
func DelayThenFail(errorText string) Action {
	return Action{delivery: deliverLater, errorText: errorText}
}

// DelayThenClose closes the connection now, and stores the request for
// [Proxy.DeliverDelayed].
func DelayThenClose() Action { return Action{delivery: deliverLater, closesConnection: true} }
