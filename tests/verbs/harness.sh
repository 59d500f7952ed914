# shellcheck shell=bash disable=SC2034
# What the scripts of this folder are written with. Sourcing it moves a script into a scratch folder.

# Some of the programs listen on TCP ports, so they get a network of their own.
if [[ ! ${IN_PRIVATE_NETWORK:-} ]]; then
  IN_PRIVATE_NETWORK=1 exec unshare --user --map-root-user --net "$0" "$@"
fi
PATH=$PATH:/usr/sbin ip link set lo up
here=$(dirname "$(readlink -f "$0")")
ferronic=$(readlink -f "${1:?usage: $0 FERRONIC}")
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait; rm -rf "$work"' EXIT
cd "$work" || exit
export TMPDIR=$work
began=$SECONDS

first=(--device card0.sock --ip 192.0.2.1/24)
second=(--device card1.sock --ip 192.0.2.2/24)
run=(timeout 300 "$ferronic" exec)

fail() {
  tail -n 30 ./*.log >&2 || true
  echo "verbs-test: $1" >&2
  exit 1
}

passed() {
  echo "ok: $1, in $((SECONDS - began)) s"
  began=$SECONDS
  rm -f client.log server.log
}

# await COMMAND...: repeats it while the latest background process lives.
await() {
  until "$@"; do
    kill -0 $! 2>/dev/null || fail "it ended before this held: $*"
    sleep 0.05
  done
}

# says NAME PATTERN...
says() {
  local pattern
  for pattern in "${@:2}"; do
    grep -qE -e "$pattern" "$1.log" || fail "the $1 did not print: $pattern"
  done
}

# A server listens on the card, or else on a TCP port of this machine to swap addresses.
is_listening() {
  grep -qs 'listening at' server.log ||
    grep -qsE ":$(printf %04X "$port") 0+:0000 0A" /proc/net/tcp{,6}
}

# pair PATTERN COMMAND SERVER_FLAGS CLIENT_FLAGS: both must succeed, and the client print PATTERN.
# shellcheck disable=SC2086 # each holds several words
pair() {
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  local server=${2%%/*} client=${2##*/}
  "${run[@]}" -v "${second[@]}" -- $server -p "$port" $3 &>server.log &
  await is_listening
  "${run[@]}" "${first[@]}" -- $client -p "$port" $4 &>client.log || fail "$client failed"
  wait $! || fail "the server of $2 failed"
  says client "$1"
  ! grep -iE 'invalid data|mismatch' client.log server.log || fail "$2 moved the wrong bytes"
  passed "$2"
}

# ends STATUS PATTERN ARGUMENT...: so must `exec` with those arguments.
ends() {
  local status=0
  "${run[@]}" "${@:3}" &>client.log || status=$?
  ((status == $1)) || fail "status $status from: ${*:3}"
  says client "$2"
}
