module github.com/ratelimit/ratelimit/contrib/ratelimitecho5

go 1.26.0

require (
	github.com/labstack/echo/v5 v5.4.7
	github.com/ratelimit/ratelimit v0.0.0-20261231123022-1c293f16e505
	github.com/stretchr/testify v1.12.1
)

require (
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/time v0.15.0 // indirect
)

replace github.com/ratelimit/ratelimit => ../..
