#!/bin/bash
# Usage: curl.sh FLAG... WAY...
set -euo pipefail

flags=(--silent --show-error)
while [[ $1 == --* ]]; do
  flags+=("$1")
  shift
done

for way; do
  IFS=, read -r address proxy <<<"$way"
  call() {
    curl "${flags[@]}" --proxy "$proxy" \
      --write-out ' %{http_code} %{size_download} %header{set-cookie} ' "${@:2}" "http://$address$1"
  }
  for path in '/200?a=%2f+b' /204 /304 /404; do call "$path"; done
  call /302 --location
  call /200 --head --output /dev/null --write-out '%header{content-length} %{header_json}' |
    grep -oE '^[0-9]+|b=2' | tr '\n' ' '
  head -c 2000000 /dev/zero | call /200 --upload-file - --output /dev/null
  call /201 --data 'a=1&b=2'
  echo
done
