#!/bin/sh
# Runs each fuzz target of the given packages in turn: fuzz.sh TIME 'ROOT PACKAGES' 'DEV PACKAGES'
set -eu
time=$1 ran=0 failed=''

# fuzz DIRECTORY PACKAGES does one module.
fuzz() {
	[ -n "$2" ] || return 0
	# shellcheck disable=SC2086 # the packages are words
	listing=$(go -C "$1" test -list '^Fuzz' $2) || { echo "$listing"; exit 1; }

	# The listing gives a package's targets, then "ok PACKAGE".
	targets=''
	while read -r word package _; do
		case $word in
		Fuzz*) targets="$targets $word" ;;
		ok)
			for target in $targets; do
				echo "== $package $target"
				go -C "$1" test -run '^$' -fuzz "^$target\$" -fuzztime "$time" "$package" </dev/null || failed="$failed $target"
				ran=$((ran + 1))
			done
			targets=''
			;;
		esac
	done <<END
$listing
END
}

fuzz . "$2"
fuzz dev "$3"

[ "$ran" -gt 0 ] || { echo "make fuzz: no fuzz target in $2 $3" >&2; exit 1; }
[ -z "$failed" ] || { echo "make fuzz: failed:$failed" >&2; exit 1; }
echo "$ran fuzz targets ran for $time each and found nothing."
