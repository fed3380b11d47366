#!/bin/sh
# `member.sh NAME N` is one pod: NAME.py and its sidecar, on the address 127.0.0.N.
host=127.0.0.$2
export PICKET_CONFIG="$1.yaml" PICKET_MEMBER="member-$2" PICKET_APP__URL="http://$host:8080" \
  PICKET_LISTEN__INBOUND="$host:7410" PICKET_LISTEN__OUTBOUND="$host:7411" \
  PICKET_LISTEN__API="$host:7412" PICKET_LISTEN__ADMIN="$host:7413"

# The application ends after its sidecar has handed the work over.
http_proxy=http://$host:7411 no_proxy='' setpriv --pdeathsig TERM python3 "$1.py" "$host:8080" &
exec picket run
