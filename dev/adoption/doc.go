// Package adoption holds only tests: the steps of docs/migrating.md, taken with
// stock Watermill components on a real broker.
package adoption
