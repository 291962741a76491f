package goredis

import (
	"cmp"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
)

// rejection describes an error reply which proves that the command changed nothing.
type rejection struct {
	// prefix is the start of the reply, in lower case and without "ERR ".
	prefix string
	// sentinel is the public error that the reply matches, or nil.
	sentinel error
	// isTransient is true if a retry of the same command may succeed.
	isTransient bool
}

// rejections is an allowlist, because a proxy reports a backend timeout as an error reply in its
// own wording although the write may have been applied. MOVED and ASK are excluded: go-redis can
// leave them on a command that it then redirected and applied.
var rejections = []rejection{
	{prefix: "wrongtype ", sentinel: rediskit.ErrWrongType},
	{prefix: "hash value is not an integer", sentinel: rediskit.ErrNotInteger},
	{prefix: "value is not an integer", sentinel: rediskit.ErrNotInteger},
	{prefix: "increment or decrement would overflow", sentinel: rediskit.ErrOutOfRange},
	{prefix: "crossslot ", sentinel: rediskit.ErrCrossSlot},
	{prefix: "unknown command", sentinel: rediskit.ErrUnsupported},
	{prefix: "unknown redis command", sentinel: rediskit.ErrUnsupported},
	{prefix: "unsupported command", sentinel: rediskit.ErrUnsupported},
	{prefix: "invalid command passed to", sentinel: rediskit.ErrUnsupported},
	{prefix: "noperm ", sentinel: rediskit.ErrDenied},
	{prefix: "noauth ", sentinel: rediskit.ErrDenied},
	{prefix: "wrongpass ", sentinel: rediskit.ErrDenied},
	{prefix: "acl failure in script", sentinel: rediskit.ErrDenied},
	{prefix: "the user executing the script can't", sentinel: rediskit.ErrDenied},
	{prefix: "loading ", isTransient: true},
	{prefix: "readonly ", isTransient: true},
	{prefix: "tryagain ", isTransient: true},
	{prefix: "clusterdown ", isTransient: true},
	{prefix: "masterdown ", isTransient: true},
	{prefix: "noreplicas ", isTransient: true},
	{prefix: "busy ", isTransient: true},
	{prefix: "max number of clients", isTransient: true},
	{prefix: "oom "},
	{prefix: "misconf "},
	{prefix: "noscript "},
	{prefix: "execabort "},
	{prefix: "wrong number of arguments"},
	{prefix: "syntax error"},
	{prefix: "invalid expire time"},
	{prefix: "bit offset is not"},
	{prefix: "string exceeds maximum"},
}

// scriptRejections are raised by a command inside a script. They prove nothing as the reply to
// the whole script, which may have written before.
var scriptRejections = slices.Concat(rejections, []rejection{
	// On a migrating slot, a key that an earlier call of the script run deleted is no longer
	// local. The retry is redirected with ASK.
	{prefix: "attempted to access a non local key", isTransient: true},
	{prefix: "while the cluster is down", isTransient: true},
})

// unsupportedPattern matches the replies by which managed services and proxies reject a command
// that they do not offer, such as "Command is not available: 'hsetex'" and "command 'hsetex' is
// not allowed". A reply that neither names a command nor ends there does not match, because it
// may describe a backend failure.
var unsupportedPattern = func() *regexp.Regexp {
	const (
		name      = "['\"`][\\w.| -]+['\"`]"
		predicate = `(is )?(not (available|allowed|support(ed)?|implemented|enabled)|disabled|unsupported|unavailable)`
		adjective = `(unknown or )?(unsupported|unimplemented|disabled|unrecognized)`
	)
	return regexp.MustCompile(`^(the |this )?(command ` + name + ` ` + predicate + `|` + name + ` command ` + predicate +
		`|(command ` + predicate + `|` + adjective + ` (command|cmd))(\.?$|:? ` + name + `))`)
}()

var unsupportedRejection = rejection{sentinel: rediskit.ErrUnsupported}

// replyError is an error reply whose echoed arguments have been redacted.
type replyError struct {
	text string
	// rejection is nil if the reply does not prove that the command changed nothing.
	rejection *rejection
	// cause is go-redis's error. It is nil if text was redacted or came from a script's reply.
	cause error
}

func (e *replyError) Error() string {
	if e.rejection != nil && e.rejection.sentinel != nil {
		return e.rejection.sentinel.Error() + ": " + e.text
	}
	return e.text
}

func (e *replyError) Is(target error) bool {
	return e.rejection != nil && errors.Is(e.rejection.sentinel, target)
}

func (e *replyError) Unwrap() error { return e.cause }

// RedisError implements redis.Error, so that go-redis's error predicates accept a replyError.
func (*replyError) RedisError() {}

var (
	quotedTextPattern = regexp.MustCompile("'[^' ]*'|`[^`]*`")
	longWordPattern   = regexp.MustCompile(`\S{17,}`)
)

// redactArguments removes the argument list from an error reply, and truncates quoted keys.
func redactArguments(text string) string {
	text, _, _ = strings.Cut(text, ", with args beginning with")
	return quotedTextPattern.ReplaceAllStringFunc(text, func(quoted string) string {
		quote := quoted[:1]
		return quote + rediskit.Shorten(quoted[1:len(quoted)-1]) + quote
	})
}

// Translate converts an error reply to an error that matches its rediskit sentinel, and redacts
// the arguments that the reply repeats. It returns other errors unchanged.
func Translate(err error) error {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return err
	}
	translated := &replyError{text: redactArguments(err.Error()), rejection: findRejection(reply.Error())}
	if translated.rejection == nil {
		// In an unrecognized reply, any word may be a key or a value.
		translated.text = longWordPattern.ReplaceAllStringFunc(translated.text, rediskit.Shorten)
	}
	if translated.text == err.Error() {
		translated.cause = err
	}
	// When EXEC itself is rejected, the reason follows the EXECABORT text.
	if _, reason, found := strings.Cut(translated.text, "discarded because of: "); found && redis.IsExecAbortError(err) {
		return TranslateScriptError(reason)
	}
	return translated
}

// findRejection classifies an error reply. It returns nil if the reply proves nothing.
func findRejection(reply string) *rejection {
	reply = strings.TrimPrefix(strings.ToLower(reply), "err ")
	for i := range rejections {
		if strings.HasPrefix(reply, rejections[i].prefix) {
			return &rejections[i]
		}
	}
	if unsupportedPattern.MatchString(reply) {
		return &unsupportedRejection
	}
	return nil
}

// TranslateScriptError is [Translate] for the error of a command inside a script, to which each
// server version adds a different prefix. The server itself raised the error, so it is always a
// rejection.
func TranslateScriptError(text string) error {
	text = redactArguments(text)
	lower := strings.ToLower(text)
	for i := range scriptRejections {
		// An index into lower is valid in text only if lowercasing preserved the length.
		if index := strings.Index(lower, scriptRejections[i].prefix); index >= 0 && len(lower) == len(text) {
			return &replyError{text: text[index:], rejection: &scriptRejections[i]}
		}
	}
	return &replyError{text: text, rejection: cmp.Or(findRejection(text), &rejection{})}
}

// IsReply reports whether err is an error reply, as opposed to a client or network error.
func IsReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// IsRejection reports whether err is a translated reply which proves that nothing changed.
func IsRejection(err error) bool {
	reply, ok := errors.AsType[*replyError](err)
	return ok && reply.rejection != nil
}

// IsTransientRejection reports whether err is a rejection for a temporary server state, such as
// LOADING or READONLY.
func IsTransientRejection(err error) bool {
	reply, ok := errors.AsType[*replyError](err)
	return ok && reply.rejection != nil && reply.rejection.isTransient
}

// IsNoScript reports whether err means that the script is not in the server's script cache.
func IsNoScript(err error) bool { return redis.HasErrorPrefix(err, "NOSCRIPT") }

// IsOutOfMemory reports whether the server rejected a write for lack of memory or disk space.
func IsOutOfMemory(err error) bool {
	return redis.HasErrorPrefix(err, "OOM ") || redis.HasErrorPrefix(err, "MISCONF ")
}

// IsRetryable reports whether err may be temporary. It does not imply that a retry is safe: the
// command may have been applied. An unrecognized error reply is retryable, because that is how
// a proxy reports an unavailable backend.
func IsRetryable(err error) bool {
	if reply, ok := errors.AsType[*replyError](err); ok {
		return reply.rejection == nil || reply.rejection.isTransient
	}
	_, isNetworkError := errors.AsType[net.Error](err)
	return isNetworkError || isEOF(err) || isNoConnectionError(err)
}

// IsConnectionClosed reports whether err means that the peer closed an established connection.
func IsConnectionClosed(err error) bool {
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return opErr.Op != "dial" && !opErr.Timeout()
	}
	return isEOF(err)
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// isNoConnectionError reports whether go-redis had no server or no free connection to use.
func isNoConnectionError(err error) bool {
	return errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted) ||
		errors.Is(err, redis.ErrClusterTopologyUnhealthy) || errors.Is(err, redis.ErrTemporarilyNotAvailable) ||
		errors.Is(err, errShardDown) ||
		// go-redis does not export these two errors.
		strings.Contains(err.Error(), "all ring shards are down") || strings.Contains(err.Error(), "all sentinels")
}

// isPreSendError reports whether go-redis returns err only before it has acquired a connection.
func isPreSendError(err error) bool {
	opErr, isOpError := errors.AsType[*net.OpError](err)
	return isOpError && opErr.Op == "dial" || errors.Is(err, redis.ErrClosed) || isNoConnectionError(err)
}
