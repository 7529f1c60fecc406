package accounts

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

const (
	fetchTimeout  = 2 * time.Second
	maxAnswerSize = 1 << 20
	maxFetches    = 64 // at once, from one host
)

// client follows no redirect, which would take a credential somewhere else.
var client = &http.Client{
	Timeout:       fetchTimeout,
	Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, MaxConnsPerHost: maxFetches, MaxIdleConnsPerHost: maxFetches, IdleConnTimeout: time.Minute},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// fetch returns the status of a GET, and decodes the answer if that is 200. Its
// errors quote neither the URL nor the answer, as either may hold a secret.
// Others may be waiting for the answer, so it goes on after ctx has ended.
func fetch(ctx context.Context, address string, header http.Header, answer any) (status int, err error) {
	req, err := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodGet, address, nil)
	if err != nil {
		return 0, errors.New("the URL is not valid")
	}
	req.Header, req.Host = header, header.Get("Host")
	resp, err := client.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return 0, withURL.Err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerSize))
	if err == nil && resp.StatusCode == http.StatusOK && json.Unmarshal(body, answer) != nil {
		err = fmt.Errorf("its answer is not the JSON that is expected, of up to %d bytes", maxAnswerSize)
	}
	return resp.StatusCode, err
}
