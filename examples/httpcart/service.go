package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rediskit/rediskit"
	"github.com/rediskit/rediskit/counter"
	"github.com/rediskit/rediskit/fieldcache"
	"github.com/rediskit/rediskit/initkeys"
)

const dailyLimit, maxQuantity = 10, 99

type service struct {
	*http.ServeMux
	cart    *counter.Cart
	quota   *counter.Quota
	cache   *fieldcache.Cache
	product *fieldcache.Field[product]
}

// request is an HTTP request with its user's keys.
type request struct {
	*http.Request
	cartKey, quotaKey string
}

func newService(rdb redis.UniversalClient, tracer rediskit.Tracer) (service, error) {
	cart, cartErr := counter.NewCart(rdb, counter.WithTracer(tracer),
		counter.WithMaxQuantity(maxQuantity), counter.WithMaxLines(50), counter.WithExpiry(counter.Idle(30*24*time.Hour)))
	quota, quotaErr := counter.NewQuota(rdb, counter.Daily(time.UTC), counter.WithTracer(tracer))
	cache, cacheErr := fieldcache.New(rdb, fieldcache.WithTracer(tracer), fieldcache.WithKeyTTL(time.Hour))
	productField, fieldErr := fieldcache.NewField(cache, "product", fieldcache.JSON[product](), fieldcache.Fixed(10*time.Minute),
		fieldcache.WithRefreshAhead(time.Minute))
	mux := http.NewServeMux()
	s := service{mux, cart, quota, cache, productField}
	mux.Handle("GET /products/{product}", newJSONHandler(s.getProduct))
	mux.Handle("POST /carts/{user}/items", newJSONHandler(s.addItem))
	mux.Handle("POST /carts/{user}/items/{product}", newJSONHandler(s.setItem))
	mux.Handle("DELETE /carts/{user}/items/{product}", newJSONHandler(s.removeItem))
	mux.Handle("GET /carts/{user}", newJSONHandler(s.listItems))
	mux.Handle("POST /quotas/{user}", newJSONHandler(s.takeQuota))
	return s, errors.Join(cartErr, quotaErr, cacheErr, fieldErr)
}

type product struct {
	Cents int64 `json:"cents"`
}

// catalog represents a database.
var catalog = map[string]product{"tea": {450}, "cup": {1200}}

func (s service) getProduct(r request) (product, error) {
	id := r.PathValue("product")
	return s.product.GetOrLoad(r.Context(), "httpcart-product:"+id, func(context.Context) (product, error) {
		if p, found := catalog[id]; found {
			return p, nil
		}
		return product{}, rediskit.ErrNotFound
	})
}

type lineResponse struct {
	Qty int64 `json:"qty"`
}

func (s service) addItem(r request) (added lineResponse, err error) {
	productID := r.FormValue("productId")
	qty, err := r.parseInt("qty", -maxQuantity, maxQuantity)
	switch id := r.Header.Get("Idempotency-Key"); {
	case err != nil:
	case productID == "":
		err = fmt.Errorf("%w: productId is missing", rediskit.ErrInvalid)
	case id != "":
		added.Qty, err = s.cart.AddOnce(r.Context(), r.cartKey, productID, qty, id)
	default:
		added.Qty, err = s.cart.Add(r.Context(), r.cartKey, productID, qty)
	}
	return added, err
}

func (s service) setItem(r request) (lineResponse, error) {
	qty, err := r.parseInt("qty", 0, maxQuantity)
	if err != nil {
		return lineResponse{}, err
	}
	return lineResponse{qty}, s.cart.Set(r.Context(), r.cartKey, r.PathValue("product"), qty)
}

func (s service) removeItem(r request) (lineResponse, error) {
	return lineResponse{}, s.cart.Remove(r.Context(), r.cartKey, r.PathValue("product"))
}

type cartResponse struct {
	Items counter.Items `json:"items"`
	Lines int           `json:"lines"`
	Units int64         `json:"units"`
}

func (s service) listItems(r request) (cartResponse, error) {
	items, err := s.cart.Items(r.Context(), r.cartKey)
	return cartResponse{items, items.Lines(), items.Units()}, err
}

type quotaResponse struct {
	Remaining int64 `json:"remaining"`
}

// quotaError is a rejected take, which the library does not report as an error.
type quotaError struct{ resetsIn time.Duration }

func (quotaError) Error() string { return "daily quota exceeded" }

func (s service) takeQuota(r request) (quotaResponse, error) {
	var usage counter.Usage
	n, err := r.parseInt("n", 1, dailyLimit)
	switch id := r.Header.Get("Idempotency-Key"); {
	case err != nil:
	case id != "":
		usage, err = s.quota.TakeOnce(r.Context(), r.quotaKey, n, dailyLimit, id)
	default:
		usage, err = s.quota.Take(r.Context(), r.quotaKey, n, dailyLimit)
	}
	if err == nil && !usage.Allowed {
		err = quotaError{usage.ResetsIn}
	}
	return quotaResponse{usage.Remaining}, err
}

func (r request) parseInt(name string, minimum, maximum int64) (int64, error) {
	n, err := strconv.ParseInt(r.FormValue(name), 10, 64)
	if err != nil || n < minimum || n > maximum {
		return 0, fmt.Errorf("%w: %s must be an integer from %d to %d", rediskit.ErrInvalid, name, minimum, maximum)
	}
	return n, nil
}

func newJSONHandler[T any](handle func(request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The group escapes the user's name, so it cannot form another user's key.
		keys := initkeys.NewGroup("httpcart", r.PathValue("user"))
		result, err := handle(request{r, keys.Key("cart"), keys.Key("quota")})
		if err != nil {
			writeError(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // It fails only if the client has disconnected.
	}
}

func writeError(w http.ResponseWriter, err error) {
	cause := err
	if op, ok := errors.AsType[*rediskit.OpError](err); ok {
		cause = op.Err // Do not expose Redis keys to clients.
	}
	exceeded, isExceeded := errors.AsType[quotaError](err)
	switch {
	case errors.Is(err, rediskit.ErrOutcomeUnknown):
		log.Print(err)
		http.Error(w, "the change may have been made: retry only with the same Idempotency-Key", http.StatusGatewayTimeout)
	case isExceeded:
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(exceeded.resetsIn.Seconds()))))
		http.Error(w, cause.Error(), http.StatusTooManyRequests)
	case errors.Is(err, rediskit.ErrInvalid):
		http.Error(w, cause.Error(), http.StatusBadRequest)
	case errors.Is(err, rediskit.ErrNotFound):
		http.Error(w, cause.Error(), http.StatusNotFound)
	case errors.Is(err, rediskit.ErrOutOfRange):
		http.Error(w, cause.Error(), http.StatusConflict)
	case errors.Is(err, rediskit.ErrNotInteger), errors.Is(err, rediskit.ErrWrongType), errors.Is(err, rediskit.ErrDenied):
		log.Print(err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	default:
		log.Print(err)
		http.Error(w, "nothing changed: try again", http.StatusServiceUnavailable)
	}
}
