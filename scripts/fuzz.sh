#!/bin/sh
# Runs each fuzz target of the given packages in turn: fuzz.sh TIME PACKAGE...
set -eu
time=$1
shift

listing=$(go test -list '^Fuzz' "$@") || { echo "$listing"; exit 1; }

# The listing gives a package's targets, then "ok PACKAGE".
targets='' ran=0 failed=''
while read -r word package _; do
	case $word in
	Fuzz*) targets="$targets $word" ;;
	ok)
		for target in $targets; do
			echo "== $package $target"
			go test -run '^$' -fuzz "^$target\$" -fuzztime "$time" "$package" </dev/null || failed="$failed $target"
			ran=$((ran + 1))
		done
		targets=''
		;;
	esac
done <<END
$listing
END

[ "$ran" -gt 0 ] || { echo "make fuzz: no fuzz target in $*" >&2; exit 1; }
[ -z "$failed" ] || { echo "make fuzz: failed:$failed" >&2; exit 1; }
echo "$ran fuzz targets ran for $time each and found nothing."
