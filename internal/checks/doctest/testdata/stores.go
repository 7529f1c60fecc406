package app

var (
	backend casstore.Backend
	ctx     context.Context
	db      *sql.DB
	rdb     *redis.Client
)
