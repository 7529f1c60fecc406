package app

var r chi.Router
