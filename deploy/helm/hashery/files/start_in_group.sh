#!/usr/bin/env bash
# Starts a pod's server in its shard's group. The pods of a StatefulSet differ only in their names.
# POD_GROUPS has each shard's addresses, with commas between them and semicolons between the shards.
set -euo pipefail

IFS=';' read -ra groups <<<"${POD_GROUPS:?}"
pod=${POD_NAME:?}
shard=$((${pod##*-} % ${#groups[@]})) place=$((${pod##*-} / ${#groups[@]}))
IFS=, read -ra addresses <<<"${groups[shard]}"

# This settles only who begins as the primary. After a promotion, the terms do.
role=--follow
((place > 0)) || role=--peers
exec hasheryd "$role=${groups[shard]}" "--advertise=${addresses[place]}" "$@"
