package rules

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimit/internal/routes"
	"github.com/ratelimit/ratelimit/internal/form"
)

func (s *Set) keySource(parts []string) ratelimit.KeySource {
	var sources []ratelimit.KeySource
	for _, part := range parts {
		sources = append(sources, s.partSource(part))
	}
	if len(sources) == 1 {
		return sources[0]
	}
	return ratelimit.Join(sources...)
}

func (s *Set) partSource(part string) ratelimit.KeySource {
	switch part {
	case config.KeyIP:
		return s.byIP
	case config.KeyAccount:
		return s.byAccount
	case config.KeyEveryone:
		return ratelimit.Everyone()
	}
	return ratelimit.ByField(config.KindOf(part), func(r *http.Request) (string, error) {
		values, err := valuesOf(r, part)
		if err != nil {
			return "", err
		}
		return ID(part, values...)
	})
}

// valuesOf returns what a request gives for a part of a key that has a name.
func valuesOf(r *http.Request, part string) (values []string, _ error) {
	switch place, name := config.SplitKey(part); {
	case part == config.KeyHost:
		return []string{r.Host}, nil
	case place == config.KeyHeader:
		return []string{r.Header.Get(name)}, nil
	case place == config.KeyForm:
		return form.Values(r, name)
	case place == config.KeyQuery:
		return form.InQuery(r.URL.RawQuery, name), nil
	default:
		for _, cookie := range routes.Cookies(r, name) {
			values = append(values, routes.CookieValue(cookie))
		}
		return values, nil
	}
}

// markup is what WordPress and its like strip from a user name, so that "ad<b>min" is "admin". There is no end of such spellings.
var markup = regexp.MustCompile(`<|%[[:xdigit:]]{2}|&.+;`)

// ID returns the id in a key for the values of a part that has a name. It changes values.
func ID(part string, values ...string) (string, error) {
	place, name := config.SplitKey(part)
	switch {
	case part == config.KeyHost:
		return routes.Host(values[0]), nil
	case place == config.KeyHeader:
		return values[0], nil
	case place == config.KeyCookie:
		value, err := form.Only(values, strings.TrimSpace)
		return form.Hash(value), err
	}
	for i, value := range values {
		values[i] = withoutAccents(value)
		if form.NamesSomebody(name) && markup.MatchString(form.Normal(values[i])) {
			return "", errors.New("the name has a tag, an entity or an escape in it")
		}
	}
	return form.ID(name, values)
}

// These letters have no decomposition, but WordPress and MySQL take them for others.
var plainLetters = strings.NewReplacer("ß", "ss", "æ", "ae", "œ", "oe", "þ", "th", "ð", "d", "đ", "d", "ø", "o", "ł", "l", "ħ", "h", "ŧ", "t", "ŋ", "n", "ĸ", "k", "ɑ", "a", "€", "e", "£", "", "ـ", "")

// withoutAccents returns the letters by which a database would find a name, as MySQL finds "admin" for "ádmin".
func withoutAccents(name string) string {
	return plainLetters.Replace(strings.Map(func(c rune) rune {
		if unicode.In(c, unicode.Mn, unicode.Me) {
			return -1
		}
		return unicode.ToLower(c)
	}, norm.NFKD.String(name)))
}
