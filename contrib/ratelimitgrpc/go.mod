module github.com/ratelimit/ratelimit/contrib/ratelimitgrpc

go 1.26.0

require (
	github.com/ratelimit/ratelimit v0.0.0-20261231123022-1c293f16e505
	github.com/stretchr/testify v1.12.1
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260817212433-ac3dfec99bb1
	google.golang.org/grpc v1.85.0
	google.golang.org/protobuf v1.36.12
)

require (
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/net v0.62.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.43.0 // indirect
)

replace github.com/ratelimit/ratelimit => ../..
