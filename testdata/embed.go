// Package testdata carries its files into the packages storetest and formattest, which
// other modules run. It is not for use elsewhere.
package testdata

import "embed"

// Timelines holds timelines/*.json.
//
//go:embed timelines/*.json
var Timelines embed.FS

// Formats holds format*.json.
//
//go:embed format*.json
var Formats embed.FS
