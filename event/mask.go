package event

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

const hidden = "***"

// MaskEmail keeps an address's first character and its domain: a***@example.com.
// Whatever is not one plain address becomes "***". Masking a masked value
// changes nothing.
func MaskEmail(email string) string {
	if email == "" {
		return ""
	}
	local, domain, _ := strings.Cut(strings.TrimSpace(email), "@")
	if local == "" || domain == "" || strings.ContainsFunc(domain, notInDomain) {
		return hidden
	}
	first, _ := utf8.DecodeRuneInString(local)
	if !unicode.IsLetter(first) && !unicode.IsDigit(first) {
		return hidden + "@" + domain
	}
	return string(first) + hidden + "@" + domain
}

func notInDomain(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !unicode.IsMark(r) && r != '.' && r != '-'
}

// MaskPhone keeps a number's first digit and its last two: +7 *** *** 67. The
// national 8 of Kazakhstan becomes +7; a number that names no country keeps only
// the last two. One of fewer than seven digits becomes "***". Masking a masked
// value changes nothing.
func MaskPhone(phone string) string {
	const middle = hidden + " " + hidden + " "
	if phone == "" {
		return ""
	}
	digits := strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, phone)
	n := len(digits)
	switch {
	case n == 2 && phone == middle+digits, n == 3 && phone == "+"+digits[:1]+" "+middle+digits[1:]:
		return phone
	case n < 7:
		return hidden
	case strings.HasPrefix(strings.TrimLeft(phone, " \t("), "+"):
		return "+" + digits[:1] + " " + middle + digits[n-2:]
	case n == 11 && (digits[0] == '7' || digits[0] == '8'):
		return "+7 " + middle + digits[n-2:]
	default:
		return middle + digits[n-2:]
	}
}
