package stack

import (
	"go/build"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoLayerKnowsAnotherOrHTTP(t *testing.T) {
	layers, err := filepath.Glob("../layer/*")
	require.NoError(t, err)
	require.NotEmpty(t, layers)
	for _, dir := range append(layers, "../call", "../scope", "../auth") {
		pkg, err := build.ImportDir(dir, 0)
		require.NoError(t, err)
		for _, path := range pkg.Imports {
			assert.NotRegexp(t, `^net/http|/layer/|/stack$|/scope$|/ratelimit$`, path, dir)
		}
	}
}
