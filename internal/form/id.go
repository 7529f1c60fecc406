package form

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
	"unicode"
)

const maxShown = 256

// ErrRepeated says that a request gives a field different values. Some applications take the first, and some the last.
var ErrRepeated = errors.New("the field has more than one value")

// ID returns what goes into a key for the values of a field, which is "" if it has none.
func ID(name string, values []string) (string, error) {
	id, err := Only(values, Normal)
	if NamesSomebody(name) && len(id) <= maxShown {
		return id, err
	}
	return Hash(id), err
}

// Only returns the one value that values are all spellings of. It ignores those that are empty, which stand for nobody.
func Only(values []string, normal func(string) string) (only string, _ error) {
	for _, value := range values {
		if value = normal(value); only != "" && value != "" && value != only {
			return "", ErrRepeated
		}
		only = cmp.Or(only, value)
	}
	return only, nil
}

// Normal returns a value in lower case, with single spaces between its words and without the characters that cannot be seen.
func Normal(value string) string {
	visible := strings.Map(func(c rune) rune {
		if !unicode.IsSpace(c) && unicode.In(c, unicode.Cc, unicode.Cf, unicode.Variation_Selector) {
			return -1
		}
		return c
	}, value)
	return strings.Join(strings.Fields(fold(visible)), " ")
}

var (
	somebody = regexp.MustCompile(`^(u|usr|log)$|user|login|mail|name|identifier|account|tenant|org|team|customer|client_?id`)
	secret   = regexp.MustCompile(`pass|pwd|secret|token|key|code|otp|pin|sess|auth|sig|cred|hash`)
)

// NamesSomebody reports whether a field of this name holds the name of a user or a customer, and no secret.
func NamesSomebody(name string) bool {
	name = Name(name)
	return somebody.MatchString(name) && !secret.MatchString(name)
}

// Hash returns what stands for a value that may be a secret. It leaves "" as it is.
func Hash(value string) string {
	if value == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(value))
	return "sha256-" + hex.EncodeToString(sum[:12])
}
