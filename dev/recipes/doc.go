// Package recipes tests docs/recipes.md. Each recipe has a file, whose test has the page's lines
// in it and shows what the page says of them. TestEveryBlockOfThePageIsTested fails for a block
// that no file has.
package recipes
