#!/usr/bin/env bash
# Usage: demo_tour.sh BIN_DIR OUTPUT_DIR [SCAN], all absolute paths
# The demo itself, on a finished build.
source "$(dirname "$0")/prelude.sh"

PATH=$1:$PWD/.venv/bin:$PATH
output=$2 scan=${3:-} examples=$PWD/examples
mkdir -p "$output"
cd "$output"

heading() { printf '\n## %s\n' "$*"; }

# Prints a command as one would type it, and runs it.
show() {
  local word
  printf '\n$'
  for word in "$@"; do
    [[ $word =~ ^[[:alnum:]_./:=,-]+$ ]] || word=${word@Q}
    printf ' %s' "$word"
  done
  printf '\n'
  "$@"
}

stop_server() {
  kill "$server" 2>/dev/null || true
  wait "$server" || true
}

heading "Start a server on a free port"
printf '\n$ hasheryd --listen 127.0.0.1:0 &\n'
exec {announcements}< <(exec hasheryd --listen 127.0.0.1:0 2>server.log)
server=$!
trap stop_server EXIT
read -r -t 120 -u "$announcements" ready || fail "the server did not start: $(<server.log)"
cat server.log
echo "$ready"
export HASHERY_SERVER=${ready#listening on }
show hashery info

heading "A table from the command line: each new id gets the next row, and keeps it"
printf '%s\n' id,score 1001,0.5 9007199254740993,2.25 1001,9 -7,1.5 >users.csv
printf '%s\n' id 9007199254740993 42 1001 >wanted.csv
show hashery table create users --key int64 --column score:float32
show cat users.csv
show hashery table insert users users.csv --key-column id
show hashery table find users wanted.csv --key-column id
show hashery table erase users wanted.csv --key-column id

heading "A table from Python: a million clicks, and an embedding for each id"
show python "$examples/embeddings.py"
show hashery ls

if [[ -n $scan ]]; then
  heading "Voxelize your point cloud into 10 cm cells"
  show hashery voxelize "$scan" --voxel-size 0.1 -o voxels.npz
else
  heading "Voxelize a simulated lidar scan of a street (for your own: make demo SCAN=FILE)"
  show python "$examples/street_scene.py" street.bin
  show hashery voxelize street.bin --voxel-size 0.1 -o voxels.npz
  heading "The same scan as the SECOND detector takes it: ahead only, at most 5 points a voxel"
  show hashery voxelize street.bin --voxel-size 0.05,0.05,0.1 --range=0,-40,-3,70.4,40,1 \
    --max-points 5 --max-voxels 40000
fi

trap - EXIT
stop_server
printf '\nThe server has stopped. The files are in %s\n' "$output"
