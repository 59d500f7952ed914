# shellcheck shell=bash disable=SC2154
# Programs that connect their QPs themselves: SRQs, UC and atomic WRITEs, in both roles. They swap
# addresses over TCP, which crosses the card too.

start_tap() { start daemon "$program" daemon "${card[@]}" --tap roce0; }

tcp_listens() { grep -qsE ":$(printf %04X "$1") 0+:0000 0A" /proc/net/tcp{,6}; }

# in_both_roles PORT RESULT OURS THEIRS: runs the command OURS on the card and THEIRS in Linux, each as the
# server and as the client. Each takes a port, and a client then its server's address. All must print RESULT.
# shellcheck disable=SC2086 # OURS holds several words
in_both_roles() {
  local port=$1 ours=(timeout 300 "$program" exec "${card[@]}" --) log
  in_linux "(timeout 100 $4 $port >/tmp/server 2>&1 && echo 0 || echo 1) >/tmp/status & await tcp_listens $port"
  "${ours[@]}" $3 "$port" "$linux_ip" &>"$work/client.log" || fail "our client failed: $3"
  in_linux 'await test -s /tmp/status; cat /tmp/server; grep -qx 0 /tmp/status' >"$work/linux-server.log" ||
    fail "Linux's server failed: $4"

  port=$((port + 1))
  "${ours[@]}" $3 "$port" &>"$work/server.log" &
  servers=("$!" "${servers[@]}")
  until tcp_listens "$port"; do
    kill -0 "${servers[0]}" 2>/dev/null || fail "our server ended before it listened: $3"
    sleep 0.05
  done
  in_linux "timeout 100 $4 $port 192.0.2.1" >"$work/linux-client.log" || fail "Linux's client failed: $4"
  wait "${servers[0]}" || fail "our server failed: $3"
  servers=("${servers[@]:1}")

  for log in "$work"/{,linux-}{client,server}.log; do
    grep -q "$2" "$log" || fail "${log##*/} lacks: $2"
    ! grep 'invalid data' "$log" || fail "${log##*/} has the wrong bytes"
  done
}

case_srq_pingpong() {
  local pingpong='ibv_srq_pingpong -g 1 -c -e -s 5000 -q 4 -r 8 -n 24 -p'
  network
  start_tap
  in_both_roles 7200 '^24 iters in' "$pingpong" "$pingpong"
}

case_uc_pingpong() {
  local pingpong='ibv_uc_pingpong -g 1 -c -e -s 9000 -r 8 -n 12 -p'
  network
  start_tap
  in_both_roles 7202 '^12 iters in' "$pingpong" "$pingpong"
}

case_patterns() {
  network
  start_tap
  cc -Wall -Wextra -Werror -o "$work/patterns" "$here/patterns.c" -libverbs
  in_linux "cp $guest_work/patterns /tmp"
  in_both_roles 7204 '^ok: atomic WRITE' "$work/patterns" /tmp/patterns
}
