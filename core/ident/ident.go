// Package ident keys a limit on an account, however its name is spelled.
//
// [Username], [Email] and [EmailWithoutTag] wrap another key, usually a
// [core.Field]. An odd name is counted, and left for the application to judge.
// A request whose name can't be read is refused with a 400, and so is one with no
// name, since counting it by address would skip the account's limit. A GET, HEAD
// or OPTIONS request with neither a name nor a body skips the rule.
//
// Keys merge more spellings than an application should. For its own look-ups
// there are [NormalizeUsername] and [NormalizeEmail].
package ident

import (
	"github.com/throttle/throttle/core"
	keys "github.com/throttle/throttle/core/internal/key"
)

// All keys of one kind share a spelling, so that a reload can tell that they count alike.
var (
	usernames      = keys.NewSpelling(usernameKey)
	emails         = keys.NewSpelling(emailKey)
	untaggedEmails = keys.NewSpelling(untaggedEmailKey)
)

func identity(key core.Key, spelling *keys.Spelling) core.Key {
	return core.Key(keys.Key(key).Identity(spelling))
}

// Username counts the value of key as a user name. It ignores case, width,
// surrounding spaces, invisible characters and accents, since a database may find
// admin when asked for Ádmin. A name that is an integer counts by value, since a
// handler may read 042 and +42 as 42.
//
// It refuses invalid UTF-8, control characters, unassigned ones that can't be new
// emoji or ideographs, names longer than [MaxLength], and a word that mixes scripts
// to pass for ASCII, such as admin with a Cyrillic a.
func Username(key core.Key) core.Key { return identity(key, usernames) }

// Email counts the value of key as an e-mail address. The local part and the
// domain are treated as by [Username], and a Unicode domain equals its punycode.
// Text with quotes or a display name counts as the mailbox that net/mail reads,
// and other text with an @ is refused. Text without one counts as a user name,
// but is shown only as a fingerprint, since it may be a password.
func Email(key core.Key) core.Key { return identity(key, emails) }

// EmailWithoutTag is [Email] for limiting the mail sent to one inbox. It counts
// ann+shop@example.com as ann@example.com, and knows the aliases of Gmail, iCloud
// and Proton, such as a.nn@googlemail.com. It refuses text without an @.
func EmailWithoutTag(key core.Key) core.Key { return identity(key, untaggedEmails) }
