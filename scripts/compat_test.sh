#!/bin/sh
# Tries compat.sh on a throw-away module: compat_test.sh APIDIFF
set -eu
apidiff=$1
compat=$(cd "$(dirname "$0")" && pwd)/compat.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git init --quiet .
mkdir -p box internal/rows
printf 'module example.test/sample\n\ngo 1.26\n' >go.mod
printf 'package box\n\nfunc Add(int) {}\n' >box/box.go
printf 'package rows\n\nfunc Scan() {}\n' >internal/rows/rows.go
git add .
git -c user.name=test -c user.email=test@example.test -c commit.gpgsign=false commit --quiet --message base

# expect STATUS TEXT CHANGE
expect() {
	eval "$3"
	status=0
	output=$(sh "$compat" "$apidiff" HEAD 2>&1) || status=$?
	case "$status $output" in
	"$1 "*"$2"*) echo "ok: $2" ;;
	*) echo "FAIL: after '$3', want status $1 and '$2', got $status: $output" >&2; exit 1 ;;
	esac
	git checkout --quiet .
}

expect 0 'Compatible' 'echo "func More() {}" >>box/box.go; echo "package rows" >internal/rows/rows.go'
expect 1 'Add: removed' 'echo "package box" >box/box.go'
expect 1 'Add: changed' 'printf "package box\nfunc Add(string) {}\n" >box/box.go'
expect 1 'cannot be loaded' 'rm -r box'
