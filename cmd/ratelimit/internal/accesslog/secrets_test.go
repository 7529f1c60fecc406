package accesslog

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhatCountsAsASecret(t *testing.T) {
	for word, isSecret := range map[string]bool{
		"how-to-choose-rate-limits-in-2025":        false,
		"2025-03-28-Top-10-tips-for-http2-and-TLS": false,
		"Authorization: Basic Ym9iOnB3":            true,
		"internationalization-guide":               false,
		"sk_live_4eC39HqLyjWDarjtT1zdp7dc":         true,
		"sk_live_eCHqLyjWDarjtTzdpdcQmXbVnRtYuIo":  true,
		"550e8400-e29b-41d4-a716-446655440000":     true,
		"1234-5678-9012-3456-7890":                 true,
		"key-abcdefghij12klmnopqrst34uvw":          true,
	} {
		assert.Equal(t, isSecret, WithoutSecrets(word) != word, word)
	}
}
