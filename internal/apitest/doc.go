// Package apitest tests the root package through its exported names, as an application would use it.
package apitest
