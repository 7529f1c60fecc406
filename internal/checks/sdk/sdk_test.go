package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/testserver"
)

// A customer has both SDKs, with their default settings but for the address and the key.
type customer struct {
	openai    openai.Client
	anthropic anthropic.Client
	statuses  []int // of each attempt
}

func newCustomer(url, key string) *customer {
	c := new(customer)
	record := func(r *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
		resp, err := next(r)
		if err == nil {
			c.statuses = append(c.statuses, resp.StatusCode)
		}
		return resp, err
	}
	c.openai = openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey(key), option.WithMiddleware(record))
	c.anthropic = anthropic.NewClient(anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey(key), anthropicoption.WithMiddleware(record))
	return c
}

type raw interface{ RawJSON() string }

func text[T raw](reply T, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return reply.RawJSON(), nil
}

type stream[T raw] interface {
	Next() bool
	Current() T
	Err() error
	Close() error
}

func events[T raw](s stream[T]) (all string, _ error) {
	defer func() { _ = s.Close() }()
	for s.Next() {
		all += s.Current().RawJSON() + "\n"
	}
	return all, s.Err()
}

func chatParams(model string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hi")}}
}

func messageParams(model string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{Model: model, MaxTokens: 2048, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Hi"))}}
}

var calls = map[string]func(ctx context.Context, c *customer, model string) (string, error){
	"chat": func(ctx context.Context, c *customer, model string) (string, error) {
		return text(c.openai.Chat.Completions.New(ctx, chatParams(model)))
	},
	"chat stream": func(ctx context.Context, c *customer, model string) (string, error) {
		params := chatParams(model)
		params.StreamOptions.IncludeUsage = openai.Bool(true)
		return events(c.openai.Chat.Completions.NewStreaming(ctx, params))
	},
	"response": func(ctx context.Context, c *customer, model string) (string, error) {
		return text(c.openai.Responses.New(ctx, responses.ResponseNewParams{Model: model}))
	},
	"response stream": func(ctx context.Context, c *customer, model string) (string, error) {
		return events(c.openai.Responses.NewStreaming(ctx, responses.ResponseNewParams{Model: model}))
	},
	"embeddings": func(ctx context.Context, c *customer, model string) (string, error) {
		return text(c.openai.Embeddings.New(ctx, openai.EmbeddingNewParams{Model: model}))
	},
	"message": func(ctx context.Context, c *customer, model string) (string, error) {
		return text(c.anthropic.Messages.New(ctx, messageParams(model)))
	},
	"message stream": func(ctx context.Context, c *customer, model string) (string, error) {
		return events(c.anthropic.Messages.NewStreaming(ctx, messageParams(model)))
	},
}

// A gateway is the command with the manual's configuration, and one customer.
type gateway struct {
	t        *testing.T
	url, key string
}

func newGateway(t *testing.T, command, upstream string, replacements ...string) gateway {
	page, err := os.ReadFile("../../../docs/applications.md")
	require.NoError(t, err)
	file := regexp.MustCompile("```yaml\n([^`]*settle: llm[^`]*)```").FindStringSubmatch(string(page))[1]
	file = strings.NewReplacer(append(replacements, "http://127.0.0.1:9000", upstream)...).Replace(file)

	dir, addr, key := t.TempDir(), testserver.FreeAddr(t), "rl_key-of-the-only-customer"
	addKey := exec.Command(command, "key", "acme", "--stdin")
	addKey.Stdin = strings.NewReader(key)
	entry, err := addKey.Output()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "keys.yaml"), entry, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ratelimit.yaml"), []byte(file), 0o600))
	testserver.Start(t, addr, "env", "VENDOR_KEY="+vendorKey, command, "serve", "--listen", addr, "--state", dir, "--config", filepath.Join(dir, "ratelimit.yaml"))
	return gateway{t, "http://" + addr, key}
}

// used returns the customer's tokens of this month, once it has no request in flight.
func (g gateway) used() int {
	for range 1000 {
		req, err := http.NewRequest(http.MethodGet, g.url+"/quota", nil)
		require.NoError(g.t, err)
		req.Header.Set("X-API-Key", g.key)
		resp, err := http.DefaultClient.Do(req)
		require.NoError(g.t, err)
		var quota struct {
			Rules []struct{ Limits []struct{ Used int } }
		}
		require.NoError(g.t, json.NewDecoder(resp.Body).Decode(&quota))
		require.NoError(g.t, resp.Body.Close())
		if requests, tokens := quota.Rules[0].Limits, quota.Rules[1].Limits; requests[1].Used == 0 {
			return tokens[1].Used
		}
		time.Sleep(10 * time.Millisecond)
	}
	g.t.Fatal("a request has not ended")
	return 0
}

func TestSlow_TheVendorsSDKs(t *testing.T) {
	command := filepath.Join(t.TempDir(), "ratelimit")
	out, err := exec.Command("go", "-C", "../../../cmd/ratelimit", "build", "-o", command).CombinedOutput()
	require.NoError(t, err, "%s", out)
	mock := httptest.NewServer(http.HandlerFunc(vendor))
	defer mock.Close()

	t.Run("get the same replies, and are charged the vendor's tokens", func(t *testing.T) {
		g := newGateway(t, command, mock.URL, "10000/m", "100000/m")
		for name, call := range calls {
			for _, model := range []string{"plain", "gzip"} {
				want, err := call(t.Context(), newCustomer(mock.URL, vendorKey), model)
				require.NoError(t, err, name)
				before := g.used()
				got, err := call(t.Context(), newCustomer(g.url, g.key), model)
				require.NoError(t, err, name)
				assert.Contains(t, got, `"usage":{`, name)
				assert.Equal(t, want, got, name)
				assert.Equal(t, 3000, g.used()-before, "%s, %s", name, model)
			}
		}
	})

	t.Run("get each event at once, and save nothing by hanging up", func(t *testing.T) {
		g := newGateway(t, command, mock.URL)
		c := newCustomer(g.url, g.key)
		short := c.openai.Chat.Completions.NewStreaming(t.Context(), chatParams("endless"))
		require.True(t, short.Next())
		require.NoError(t, short.Close())
		assert.Equal(t, 500, g.used())

		params := chatParams("endless")
		params.Messages[0] = openai.UserMessage(strings.Repeat("abc", 2000))
		long := c.openai.Chat.Completions.NewStreaming(t.Context(), params)
		require.True(t, long.Next())
		require.NoError(t, long.Close())
		assert.InDelta(t, 500+2000, g.used(), 30)

		before, message := g.used(), c.anthropic.Messages.NewStreaming(t.Context(), messageParams("endless"))
		require.True(t, message.Next())
		require.NoError(t, message.Close())
		assert.Equal(t, 1001, g.used()-before)
	})

	for _, name := range []string{"chat", "message stream"} {
		t.Run(fmt.Sprintf("%s waits out a 429, but not a spent month", name), func(t *testing.T) {
			g := newGateway(t, command, mock.URL, "10000/m; 1000000/month", "3000/2s; 6000/month")
			c := newCustomer(g.url, g.key)
			for range 2 {
				_, err := calls[name](t.Context(), c, "plain")
				require.NoError(t, err)
				g.used()
			}
			_, err := calls[name](t.Context(), c, "plain")
			assert.Equal(t, []int{200, 429, 200, 429}, c.statuses)
			assertStatus(t, http.StatusTooManyRequests, err)

			_, err = calls[name](t.Context(), newCustomer(g.url, "rl_made-up"), "plain")
			assertStatus(t, http.StatusUnauthorized, err)
		})
	}
}

// assertStatus checks that an SDK has understood a refusal.
func assertStatus(t *testing.T, want int, err error) {
	t.Helper()
	if refusal, ok := errors.AsType[*openai.Error](err); ok {
		assert.Equal(t, want, refusal.StatusCode)
	} else if refusal, ok := errors.AsType[*anthropic.Error](err); assert.True(t, ok, "%T: %[1]v", err) {
		assert.Equal(t, want, refusal.StatusCode)
	}
}
