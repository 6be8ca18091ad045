// Package browser has only tests: the console in a real browser.
package browser
