package versioncheck_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/internal/testutil/assert"
	"github.com/rediskit/rediskit/internal/testutil/suite"
	"github.com/rediskit/rediskit/versioncheck"
)

func TestChecker_Report_IdentifiesServerAndFeatures(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		checker := assert.Must(versioncheck.New(e.Redis))
		for feature, expected := range map[versioncheck.Feature]bool{
			versioncheck.FieldTTL: e.HasFieldTTL, versioncheck.FieldTTLMillis: e.HasFieldTTL && !e.PlainMiniredis,
			versioncheck.HGetEx: e.HasHGetEx, versioncheck.HSetEx: e.HasHGetEx || e.PlainMiniredis,
			versioncheck.BitField: !e.PlainMiniredis, versioncheck.BitFieldRO: !e.PlainMiniredis,
			versioncheck.Scripts: true, versioncheck.Transactions: true,
		} {
			assert.True(e, assert.Must(checker.Supports(e.Ctx, feature)) == expected, "%s: expected %v", feature, expected)
		}
		assert.ErrorIs(e, assert.GetError(checker.Supports(e.Ctx, "nosuchcommand")), rediskit.ErrInvalid)
		report := assert.Must(checker.Report(e.Ctx))
		for _, node := range report.Nodes {
			assert.True(e, node.Server == e.Server && strings.HasPrefix(node.Version.String(), e.Version), "unexpected server or version in %v", report)
			assert.True(e, node.Role != "" || e.NoHello, "no role in %v", report)
		}
		var decoded versioncheck.Report
		assert.NoError(e, json.Unmarshal(assert.Must(json.Marshal(report)), &decoded))
		assert.Equal(e, &decoded, report)
		assert.Equal(e, e.Exists("rediskit:probe"), false)
	})
}

func TestFlag_Why_EvaluatesRequirementsWithoutRunningCommands(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		checker := assert.Must(versioncheck.New(e.Redis))
		assert.Must(checker.Report(e.Ctx))
		e.Do("set", e.Key("canary"), "unchanged")
		for _, test := range []struct {
			requirement versioncheck.Requirement
			expected    bool
		}{
			{versioncheck.HGetEx, e.HasHGetEx},
			{versioncheck.Command(" HExpire "), e.HasFieldTTL},
			{versioncheck.Command("FLUSHALL"), !e.PlainMiniredis},
			{versioncheck.Command("nosuchcommand"), false},
			{versioncheck.AtLeast(strings.ToUpper(e.Server), "v"+e.Version+"-rc1"), true},
			{versioncheck.AtLeast(e.Server, "99"), false},
			{versioncheck.AtLeast("another", "1"), false},
		} {
			flag := assert.Must(checker.Flag("checkout", test.requirement))
			reason := flag.Why(e.Ctx)
			assert.True(e, (reason == nil) == test.expected, "expected enabled=%v, actual reason %v", test.expected, reason)
			assert.Equal(e, []bool{flag.Enabled(e.Ctx), checker.Require(e.Ctx, flag) == nil}, []bool{test.expected, test.expected})
		}
		assert.Equal(e, e.Do("get", e.Key("canary")), "unchanged")
	})
}

func TestChecker_Require_ListsEveryUnmetRequirement(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		checker := assert.Must(versioncheck.New(e.Redis, versioncheck.WithDisabled(versioncheck.HGetEx)))
		err := checker.Require(e.Ctx, versioncheck.Scripts, versioncheck.HGetEx, versioncheck.AtLeast(e.Server, "99"))
		assert.ErrorIs(e, err, rediskit.ErrUnsupported)
		for _, node := range assert.Must(checker.Report(e.Ctx)).Nodes {
			for _, expected := range []string{"hgetex: unsupported operation (switched off)", "version: unsupported operation (needs " + e.Server + " 99.0.0)"} {
				expected = fmt.Sprintf("%s %s %v: %s", node.Addr, node.Server, node.Version, expected)
				assert.True(e, strings.Contains(err.Error(), expected), "%v\ndoes not contain %q", err, expected)
			}
		}
	})
}

func TestChecker_Supports_SkipsProbeWithDeclaredFeatures(t *testing.T) {
	suite.Run(t, func(e *suite.Env) {
		checker := assert.Must(versioncheck.New(e.Redis, versioncheck.WithDeclared(versioncheck.HGetEx)))
		e.AssertCommandsOnce("", func() {
			assert.Equal(e, []bool{assert.Must(checker.Supports(e.Ctx, versioncheck.HGetEx)), assert.Must(checker.Supports(e.Ctx, versioncheck.Scripts))}, []bool{true, false})
		})
	})
}
