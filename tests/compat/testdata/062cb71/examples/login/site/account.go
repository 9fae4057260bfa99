package site

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"sync"
	"time"
)

const accountName = "demo"

// An account stands in for a database of users. A real one keeps a slow, salted
// hash of each password, such as Argon2id.
type account struct {
	mu       sync.Mutex
	password [sha256.Size]byte
	// stamp changes with the password.
	stamp      string
	resetToken [sha256.Size]byte
	resetUntil time.Time
}

func newAccount() *account { return &account{password: hash("demo-password"), stamp: "first"} }

func hash(text string) [sha256.Size]byte { return sha256.Sum256([]byte(text)) }

func matches(text string, want [sha256.Size]byte) bool {
	got := hash(text)
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func (a *account) verify(name, password string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return matches(password, a.password) && name == accountName
}

func (a *account) stampOf(_ context.Context, name string) (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if name != accountName {
		return "", nil
	}
	return a.stamp, nil
}

func (a *account) beginReset() (token string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	token = rand.Text()
	a.resetToken, a.resetUntil = hash(token), time.Now().Add(15*time.Minute)
	return token
}

func (a *account) finishReset(token, password string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !matches(token, a.resetToken) || time.Now().After(a.resetUntil) {
		return false
	}
	a.password, a.stamp, a.resetUntil = hash(password), rand.Text(), time.Time{}
	return true
}
