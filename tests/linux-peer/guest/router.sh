#!/bin/sh
# router IP/BITS: takes a second address on the same link, and routes between the two subnets.
set -e
# shellcheck source-path=SCRIPTDIR source=lib.sh
. /peer/lib.sh
ip address add "$1" dev eth0
# Packets leave by the link that they came on, which would otherwise draw a redirect.
for link in all eth0; do echo 0 >"/proc/sys/net/ipv4/conf/$link/send_redirects"; done
echo 1 >/proc/sys/net/ipv4/ip_forward
serve
