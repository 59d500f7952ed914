# shellcheck shell=bash disable=SC2154
# rping, in both roles.

case_ping_linux() {
  network
  in_linux 'rping -s -P -S 4096 -p 7174 >/dev/null 2>&1 & echo $! >/tmp/rping; await cm_listens 7174'
  client ping "$linux_ip"
  client ping "$linux_ip" --size 4096 --count 5
  client ping "$linux_ip" --size 1001 --mtu 256
  refused "nothing listens on that port" ping "$linux_ip" --port 9
  in_linux 'xargs kill </tmp/rping'
}

case_linux_pings() {
  network
  start ping "$program" ping --listen "${card[@]}"
  in_linux 'rping-client.sh; rping-client.sh -S 30000 -C 5'
}

# Debian's own rping on the card, through `ferronic exec`.
case_exec_rping() {
  network
  local rping=(timeout 600 "$program" exec -v "${card[@]}" -- rping -vV -S 5000 -C 3 -p 7175)
  in_linux 'rping -s -S 5000 -p 7175 >/dev/null 2>&1 & await cm_listens 7175'
  "${rping[@]}" -c -a "$linux_ip" >"$work/client.log" 2>&1
  "${rping[@]}" -s >"$work/server.log" 2>&1 &
  servers=("$!")
  until grep -qs 'listening at' "$work/server.log"; do
    kill -0 "${servers[0]}" 2>/dev/null || fail "rping ended before it listened"
    sleep 0.1
  done
  in_linux 'rping-client.sh -S 5000 -p 7175'
  wait "${servers[0]}"
  servers=()
  for side in client server; do
    grep -q 'ping data: rdma-ping-2: ' "$work/$side.log" || fail "our $side saw no third ping"
  done
}
