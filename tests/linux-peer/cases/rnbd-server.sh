# shellcheck shell=bash disable=SC2154
# Our client against Linux's rnbd_server.

linux_export=(--server "$linux_ip" --name vda)

# copy BYTES [FLAG...]: puts a file at an odd offset, compares the whole disk, and gets it back.
copy() {
  head -c "$1" /dev/urandom >"$work/file"
  cp "$linux_disk" "$work/expected"
  dd if="$work/file" of="$work/expected" bs=1M seek=777 oflag=seek_bytes conv=notrunc status=none
  client put "$work/file" "${linux_export[@]}" --offset 777 "${@:2}"
  cmp "$work/expected" "$linux_disk"
  client get "$work/copy" "${linux_export[@]}" --offset 777 --length "$1" "${@:2}"
  cmp "$work/file" "$work/copy"
}

case_copy_with_new_keys() {
  network
  in_linux rnbd_serve always_invalidate=Y
  copy 16M
  check_kernel_log
  refused "no export named" get "$work/copy" --server "$linux_ip" --name missing
  in_linux rnbd_stop_serving
  check_kernel_log "failed to open the block device"
}

case_copy_at_mtu_1024() {
  network
  in_linux 'ip link set eth0 mtu 1500; rnbd_serve always_invalidate=N'
  copy 1000003 --mtu 1024
  in_linux 'rnbd_stop_serving; ip link set eth0 mtu 4200'
}
