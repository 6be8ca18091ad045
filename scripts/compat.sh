#!/bin/sh
# Fails if the working tree breaks the API that a commit's importable packages
# had: compat.sh APIDIFF COMMIT. Commands, examples and internal packages are free
# to change.
set -eu
apidiff=$1
base=${2:-}
git rev-parse --quiet --verify "$base^{commit}" >/dev/null ||
	{ echo "make compat: BASE is '$base', want a commit or a tag, as in: make compat BASE=v1.0.0" >&2; exit 2; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
mkdir "$work/base"
git archive "$base" | tar -x -C "$work/base"

all=$(cd "$work/base" && go list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./...)
packages=$(echo "$all" | grep -Ev '/(internal|examples)(/|$)') || { echo "make compat: $base has no public package" >&2; exit 2; }

broken=''
for package in $packages; do
	(cd "$work/base" && "$apidiff" -w "$work/api" "$package")
	# apidiff succeeds whatever it finds, and fails if the package is gone.
	report=$("$apidiff" -incompatible "$work/api" "$package" 2>&1) || report="- cannot be loaded: $report"
	if [ -n "$report" ]; then
		printf '%s\n%s\n' "$package" "$report"
		broken=yes
	fi
done
[ -z "$broken" ] || { echo "make compat: the API of $base is broken" >&2; exit 1; }
echo "Compatible with $base: $(echo "$packages" | grep -c .) public packages."
