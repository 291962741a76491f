package fieldcache_test

import (
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/internal/testutil/assert"
)

// money has an exported field, so encoding/json accepts it without its pointer-receiver methods.
type money struct {
	Currency string
	cents    int
}

func (m *money) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"Currency": m.Currency, "Cents": m.cents})
}

func (m *money) UnmarshalJSON(data []byte) error {
	var fields struct {
		Currency string
		Cents    int
	}
	err := json.Unmarshal(data, &fields)
	*m = money{fields.Currency, fields.Cents}
	return err
}

// color has JSON methods, which encoding/json ignores on a map key.
type color int

func (c color) MarshalJSON() ([]byte, error) { return json.Marshal(strings.Repeat("#", int(c))) }

func (c *color) UnmarshalJSON(data []byte) error {
	*c = color(strings.Count(string(data), "#"))
	return nil
}

// redactedUser has a marshal method whose output omits a field, and no unmarshal method.
type redactedUser struct{ Name, Password string }

func (u *redactedUser) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"Name": u.Name})
}

type streamedID struct{ id int64 }

func (s *streamedID) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return encoder.WriteToken(jsontext.Int(s.id))
}

func (s *streamedID) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	value, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	return json.Unmarshal(value, &s.id)
}

type appendedID struct{ id int64 }

func (a *appendedID) AppendText(buffer []byte) ([]byte, error) {
	return strconv.AppendInt(buffer, a.id, 10), nil
}

func (a *appendedID) UnmarshalText(text []byte) (err error) {
	a.id, err = strconv.ParseInt(string(text), 10, 64)
	return err
}

// timestamped overrides the methods of its embedded field.
type timestamped[T any] struct {
	time.Time
	Value T
}

func (s timestamped[T]) MarshalJSON() ([]byte, error) { return json.Marshal([]any{s.Time, s.Value}) }

func (s *timestamped[T]) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&s.Time, &s.Value})
}

// login overrides the methods of its embedded field, and is not generic.
type login struct {
	time.Time
	UserID int
}

func (l login) MarshalJSON() ([]byte, error) { return json.Marshal([]any{l.Time, l.UserID}) }

func (l *login) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&l.Time, &l.UserID})
}

// assertRoundTrip checks that value is stored as expectedText, and is read back unchanged.
func assertRoundTrip[V any](t *testing.T, value V, expectedText string) {
	t.Helper()
	_, rdb, c := startServer(t)
	field, err := fieldcache.NewField(c, "f", fieldcache.JSON[V](), slidingHour)
	assert.NoError(t, err)
	assert.NoError(t, field.Set(t.Context(), "h", value))
	assert.Equal(t, rdb.HGet(t.Context(), "h", "f").Val(), expectedText)
	assert.Equal(t, fmt.Sprintf("%+v", mustGet(field.Get(t.Context(), "h")).Value), fmt.Sprintf("%+v", value))
}

func TestJSON_CallsPointerReceiverMethods(t *testing.T) {
	const priceText = `{"Cents":1999,"Currency":"EUR"}`
	price := money{"EUR", 1999}
	assertRoundTrip(t, price, priceText)
	assertRoundTrip(t, map[string]money{"a": price}, `{"a":`+priceText+`}`)
	assertRoundTrip(t, struct{ Prices [1]money }{[1]money{price}}, `{"Prices":[`+priceText+`]}`)
	assertRoundTrip(t, map[string]big.Int{"a": *big.NewInt(7)}, `{"a":7}`)
	assertRoundTrip(t, (*money)(nil), `null`)
}

func TestJSON_AcceptsMarshalJSONToAndAppendText(t *testing.T) {
	assertRoundTrip(t, streamedID{7}, `7`)
	assertRoundTrip(t, map[appendedID]appendedID{{1}: {2}}, `{"1":"2"}`)
}

func TestJSON_KeepsFormatOfEncodingJSON(t *testing.T) {
	assertRoundTrip(t, map[color]color{2: 3}, `{"2":"###"}`)
	assertRoundTrip(t, redactedUser{"ada", "secret"}, `{"Name":"ada","Password":"secret"}`)
	type record struct {
		Timeout time.Duration
		Tags    []string
		Note    string `json:"note,omitempty"`
		Extra   any
	}
	assertRoundTrip(t, record{Timeout: time.Second, Extra: "<"}, `{"Timeout":1000000000,"Tags":null,"Extra":"\u003c"}`)
}

func TestJSON_AcceptsEmbeddingThatLosesNoField(t *testing.T) {
	type Base struct{ ID, Version int }
	type shadowing struct {
		Base
		ID string
	}
	type Node struct {
		*Node
		sync.Mutex
		Next *Node
	}
	const timeText = `"2001-02-03T00:00:00Z"`
	at := time.Date(2001, 2, 3, 0, 0, 0, 0, time.UTC)
	assertRoundTrip(t, struct{ time.Time }{at}, timeText)
	assertRoundTrip(t, login{at, 7}, `[`+timeText+`,7]`)
	assertRoundTrip(t, timestamped[int]{at, 7}, `[`+timeText+`,7]`)
	assertRoundTrip(t, shadowing{Base{Version: 2}, "a"}, `{"Version":2,"ID":"a"}`)
	assert.NoError(t, declareJSONField[*Node](t))
}

func declareJSONField[V any](t *testing.T) error {
	_, _, c := startServer(t)
	return assert.GetError(fieldcache.NewField(c, "f", fieldcache.JSON[V](), slidingHour))
}

func TestJSON_RejectsTypeThatLosesData(t *testing.T) {
	type (
		opaque struct{ cents int } //nolint:unused // Only reflection sees the field.

		User    struct{ ID int }
		Account struct{ ID int }
		Owner   struct{ User }
		Payer   struct{ User }
		hidden  struct{ Name string }
		session struct {
			time.Time
			UserID int
		}
		payment struct {
			money
			Memo string
		}
	)
	for expectedField, err := range map[string]error{
		".Prices":         declareJSONField[struct{ Prices map[string][]opaque }](t),
		"session.UserID":  declareJSONField[session](t),
		".session.UserID": declareJSONField[struct{ session }](t),
		".Last.Memo":      declareJSONField[struct{ Last *payment }](t),
		".Shape":          declareJSONField[struct{ Shape fmt.Stringer }](t),
		".Errors":         declareJSONField[struct{ Errors []error }](t),
		".hidden":         declareJSONField[struct{ *hidden }](t),
		".Time":           declareJSONField[struct{ *time.Time }](t),
		".Count": declareJSONField[struct {
			time.Time
			Count int
		}](t),
		".Account.ID": declareJSONField[struct {
			User
			Account
		}](t),
		".Payer.User.ID": declareJSONField[struct {
			Owner
			Payer
		}](t),
		".User.ID": declareJSONField[struct {
			User
			Serial int `json:"ID"`
		}](t),
	} {
		assert.ErrorIs(t, err, rediskit.ErrInvalid)
		assert.True(t, strings.Contains(fmt.Sprint(err), expectedField), "error %v does not name %s", err, expectedField)
	}
}
