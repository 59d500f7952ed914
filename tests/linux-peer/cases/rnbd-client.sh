# shellcheck shell=bash disable=SC2154
# Linux's rnbd_client against `ferronic serve`.

case_linux_maps() {
  network
  truncate -s 4M "$work/disk"
  start serve "$program" serve "$work/disk" "${card[@]}"
  in_linux rnbd-client.sh 524288 4
  cmp -n 2M "$results/written" "$work/disk"
  if grep warning "$work/serve.log"; then fail "the server complained"; fi
}
