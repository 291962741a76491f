package initkeys_test

import (
	"testing"

	"github.com/rediskit/rediskit/internal/testutil/suite"
)

func TestMain(m *testing.M) { suite.Main(m) }
