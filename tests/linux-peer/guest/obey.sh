#!/bin/sh
# obey: runs each script that appears as /host/order, until the guest is stopped. What it prints goes
# to /host/answer, and then its exit status to /host/status.
echo ready
while :; do
    until [ -e /host/order ]; do usleep 10000; done
    mv /host/order /tmp/order
    sh -e -c '. /peer/lib.sh; . /tmp/order' >/tmp/answer 2>&1
    echo $? >/host/status.new
    cat /tmp/answer >/host/answer
    mv /host/status.new /host/status
done
