// Package recipes contains the code of docs/recipes.md, so that it is compiled and tested.
// Copy from it, and do not import it.
package recipes
