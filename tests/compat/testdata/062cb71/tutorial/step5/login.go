package main

import (
	"net/http"
	"strings"
)

func logIn(w http.ResponseWriter, r *http.Request) {
	name := strings.ToLower(strings.TrimSpace(r.FormValue("username")))
	if r.FormValue("password") != "open-sesame" { // yours will compare a hash
		http.Error(w, "wrong name or password", http.StatusUnauthorized)
		return
	}
	w.Write([]byte(name + "-token\n"))
}
