package recipes

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// eraseKey deletes key and its auxiliary keys. rdb is the client of the primary that owns key.
func eraseKey(ctx context.Context, rdb *redis.Client, key string) error {
	if err := rdb.Unlink(ctx, key).Err(); err != nil {
		return err
	}
	// The first prefix is used if key contains braces, and the second if it does not.
	for _, prefix := range []string{key, key + "{" + key + "}"} {
		keys := rdb.Scan(ctx, 0, globEscaper.Replace(prefix)+":rk:*", 1000).Iterator()
		for auxiliaryKey := range keys.Vals(ctx) {
			if err := rdb.Unlink(ctx, auxiliaryKey).Err(); err != nil {
				return err
			}
		}
		if err := keys.Err(); err != nil {
			return err
		}
	}
	return nil
}
