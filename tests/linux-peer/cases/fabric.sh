# shellcheck shell=bash disable=SC2154,SC2034
# rping and RNBD on a VLAN, and through a router.

# both_protocols_both_ways CARD_IP LINUX_IP: each side is the client once and the server once.
both_protocols_both_ways() {
  local linux_export=(--server "$2" --name vda)
  in_linux 'rping -s -S 5000 -p 7176 >/dev/null 2>&1 & await cm_listens 7176'
  client ping "$2" --port 7176 --size 5000
  start ping "$program" ping --listen "${card[@]}"
  in_linux "SERVER=$1 rping-client.sh -S 5000"
  stop "${servers[0]}"
  servers=("${servers[@]:1}")

  in_linux rnbd_serve
  copy 300001
  in_linux rnbd_stop_serving
  serve 1M
  in_linux "SERVER=$1 rnbd-client.sh 65536 4"
  cmp -n 256K "$results/written" "$work/disk"
  check_server_log
}

# sent IP WAY...: these are all the ways in which that address has sent data, as `packets` says them.
sent() {
  diff <(printf '%s\n' "${@:2}" | sort) <(packets "$1" | sed 's/ packets=.*//' | sort) ||
    fail "$1 sent its packets in another way"
}

case_vlan() {
  network
  card=(--device "$net/card0.sock" --ip 198.51.100.1/24 --vlan 7 --tos 104)
  in_linux '
    modprobe 8021q
    ip link add link eth0 name tagged type vlan id 7
    echo 1 >/proc/sys/net/ipv6/conf/tagged/disable_ipv6
    ip address add 198.51.100.2/24 dev tagged
    ip link set tagged up
    await grep -rqs ffff:c633:6402 /sys/class/infiniband/rxe0/ports/1/gids'
  both_protocols_both_ways 198.51.100.1 198.51.100.2
  sent 198.51.100.1 "vlan=7 priority=3 dscp=26 hop_limit=64"
  # Where we connected, Linux has taken the type of service from our request.
  sent 198.51.100.2 "vlan=7 priority=0 dscp="{0,26}" hop_limit=64"
  in_linux 'ip link delete tagged'
}

case_router() {
  network
  card=(--device "$net/card0.sock" --ip 203.0.113.1/24 --gateway 203.0.113.254)
  start router "$here/run" -t 0 -a 192.0.2.254/24 "$net/wire.sock" router 203.0.113.254/24
  in_linux 'ip route add 203.0.113.0/24 via 192.0.2.254'
  both_protocols_both_ways 203.0.113.1 "$linux_ip"
  # The capture has each packet before and after the router.
  sent 203.0.113.1 "vlan=none priority=none dscp=0 hop_limit="{64,63}
  in_linux 'ip route delete 203.0.113.0/24'
}
