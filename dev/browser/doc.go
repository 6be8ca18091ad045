// Package browser has only tests: the console in a real browser. They need nginx, and chromium on
// the PATH or a browser's path in EVENTKIT_TEST_CHROMIUM.
//
// To renew docs/console.png, run "go -C dev test ./browser -screenshots DIR" and take DIR/overview-desktop.png.
package browser
