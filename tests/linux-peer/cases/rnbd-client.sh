# shellcheck shell=bash disable=SC2154
# Linux's rnbd_client against `ferronic serve`.

# serve BYTES [FLAG...]: exports the new file $work/disk, which is full of noise.
serve() {
  head -c "$1" /dev/urandom >"$work/disk"
  start serve "$program" serve "$work/disk" "${card[@]}" "${@:2}"
}

check_server_log() {
  if grep -E "warning|error" "$work/serve.log"; then fail "the server complained"; fi
}

case_linux_makes_a_file_system_on_two_paths() {
  network
  serve 8M "${second_card[@]}"
  mkdir "$work/files" "$work/found"
  head -c 1500001 /dev/urandom >"$work/files/large"
  cp -r "$here/guest" "$work/files/small"
  in_linux "
    meet 192.0.2.3
    rnbd_map disk path=ip:192.0.2.3
    echo round-robin >\$rtrs_session/mpath_policy
    mke2fs -q -t ext4 /dev/rnbd0
    modprobe -a crc32c_generic ext4
    mkdir /tmp/mnt
    mount -t ext4 /dev/rnbd0 /tmp/mnt
    cp -r $guest_work/files /tmp/mnt
    umount /tmp/mnt
    rmdir /tmp/mnt
    cat \$rtrs_session/paths/*/stats/rdma >$guest_work/statistics
    rnbd_unmap"
  # The fourth column is the bytes written.
  [[ $(awk '$4 > 100000' "$work/statistics" | wc -l) == 2 ]] || fail "a path carried too little"
  e2fsck -fn "$work/disk"
  debugfs -R "rdump files $work/found" "$work/disk"
  diff -r "$work/files" "$work/found/files"
  check_server_log
}

case_linux_maps_with_new_keys() {
  network
  serve 4M --always-invalidate
  cp "$work/disk" "$work/expected"
  in_linux "
    rnbd_map disk
    round_trip /dev/rnbd0 524288 2
    blkdiscard -o 2097152 -l 1048576 /dev/rnbd0
    rnbd_unmap"
  dd if="$results/written" of="$work/expected" conv=notrunc status=none
  dd if=/dev/zero of="$work/expected" bs=1M seek=2 count=1 conv=notrunc status=none
  cmp "$work/expected" "$work/disk"
  check_server_log
}

case_linux_is_refused_an_export() {
  network
  serve 64K --read-only
  in_linux "
    for request in missing ../disk $work/disk disk; do
      if rnbd_map \$request 2>/dev/null; then echo \$request was mapped; exit 1; fi
    done
    rnbd_map disk access_mode=ro
    cmp /dev/rnbd0 $guest_work/disk
    rnbd_unmap"
  check_kernel_log "(error=|server responded: |remote device, err: )-(2|30)\b"
  [[ $(grep -c "can't open remote device, err: -2$" "$work/dmesg") == 3 ]] || fail "no ENOENT"
  grep -q "can't open remote device, err: -30$" "$work/dmesg" || fail "no EROFS"
}
