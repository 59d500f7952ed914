# shellcheck shell=sh
# Functions for NVMe over RDMA, after lib.sh: . /peer/nvme.sh

nvmet=/sys/kernel/config/nvmet

# Listens on port 4420, for a subsystem that has no disk.
nvmet_serve() {
    modprobe nvmet_rdma
    mount -t configfs configfs /sys/kernel/config
    mkdir $nvmet/subsystems/linux-peer $nvmet/ports/1
    echo rdma >$nvmet/ports/1/addr_trtype
    echo ipv4 >$nvmet/ports/1/addr_adrfam
    echo "${ADDRESS%/*}" >$nvmet/ports/1/addr_traddr
    echo 4420 >$nvmet/ports/1/addr_trsvcid
    ln -s $nvmet/subsystems/linux-peer $nvmet/ports/1/subsystems/
    await cm_listens 4420
}

nvmet_stop_serving() {
    rm $nvmet/ports/1/subsystems/linux-peer
    rmdir $nvmet/ports/1 $nvmet/subsystems/linux-peer
    umount /sys/kernel/config
}

# nvme_fails COUNT [PORT]: the host tries that often to connect, and must fail each time.
nvme_fails() {
    modprobe nvme_rdma
    meet "$SERVER"
    for _ in $(seq "$1"); do
        if echo "transport=rdma,traddr=$SERVER,trsvcid=${2:-4420},nqn=linux-peer" \
            2>/dev/null >/dev/nvme-fabrics; then return 1; fi
    done
}
