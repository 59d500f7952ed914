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
