#!/bin/sh
# The pod's end of the throughput rows. A tunnel passes no half-close, so each request states its length.
while read -r verb blocks; do
  case $verb in
    sum) dd bs=256k count=$((blocks * 16)) iflag=fullblock 2>/dev/null | sha256sum ;;
    up) dd bs=256k count=$((blocks * 16)) iflag=fullblock of=/dev/null 2>&1 | grep 'records in' ;;
    down) seq "$blocks" | sed 's|.*|/tmp/block|' | xargs cat ;;
  esac
done
