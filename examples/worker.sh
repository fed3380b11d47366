#!/bin/sh
# A worker that knows nothing of leases. It signs the report with its first argument, for ever.
while :; do
  echo "written by $1" | curl -sS -o /dev/null -X PUT --data-binary @- http://127.0.0.1:7420/report
  sleep 0.2
done
