package adapter_test

import (
	"io/fs"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/adapter"
)

func withForm(user string) *http.Request {
	values := url.Values{"user": {user}}
	return &http.Request{Form: values, PostForm: values, MultipartForm: &multipart.Form{Value: values}}
}

func TestKeepFormFillsOnlyWhatIsMissing(t *testing.T) {
	next := &http.Request{}
	adapter.KeepForm(next, withForm("alice"))
	assert.Equal(t, withForm("alice"), next)

	adapter.KeepForm(next, withForm("bob"))
	assert.Equal(t, withForm("alice"), next)
}

func TestRemoveUploadsLeavesTheFilesOfTheOriginal(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	const body = "--edge\r\nContent-Disposition: form-data; name=file; filename=a.txt\r\n\r\ncontent\r\n--edge--\r\n"
	original := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	original.Header.Set("Content-Type", "multipart/form-data; boundary=edge")
	parsed := original.WithContext(t.Context())
	adapter.RemoveUploads(parsed, original) // A request without a form has nothing to remove.
	require.NoError(t, parsed.ParseMultipartForm(1))
	upload := parsed.MultipartForm.File["file"][0]

	adapter.RemoveUploads(parsed.WithContext(t.Context()), parsed)
	opened, err := upload.Open()
	require.NoError(t, err, "the form was parsed before the copy was made")
	require.NoError(t, opened.Close())

	adapter.RemoveUploads(parsed, original)
	_, err = upload.Open()
	assert.ErrorIs(t, err, fs.ErrNotExist)
}
