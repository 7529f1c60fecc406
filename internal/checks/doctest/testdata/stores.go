package app

var (
	ctx context.Context
	db  *sql.DB
	rdb *redis.Client
)
