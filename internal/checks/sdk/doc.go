// Package sdk has the vendors' own SDKs call a mock of their APIs through the command.
package sdk
