#!/usr/bin/env bash
# Usage: demo_tour.sh BIN_DIR OUTPUT_DIR [SCAN], all absolute paths
# The demo itself, on a finished build.
source "$(dirname "$0")/prelude.sh"

export PATH=$1:$PWD/.venv/bin:$PATH HASHERY_BIN_DIR=$1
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

start_server() {
  local announcements ready
  printf '\n$ hasheryd --listen 127.0.0.1:0 --data-dir %s &\n' "$data"
  exec {announcements}< <(exec hasheryd --listen 127.0.0.1:0 --data-dir "$data" 2>server.log)
  server=$!
  read -r -t 120 -u "$announcements" ready || fail "the server did not start: $(<server.log)"
  cat server.log
  echo "$ready"
  export HASHERY_SERVER=${ready#listening on }
}

# Usage: stop_server SIGNAL
stop_server() {
  kill "-$1" "$server" 2>/dev/null || true
  wait "$server" 2>/dev/null || true
}

server=
data=$(mktemp -d -t hashery-demo.XXXXXX)
trap 'stop_server TERM; rm -rf "$data"' EXIT

heading "Start a server on a free port, with a temporary data directory"
start_server
show hashery info

heading "A table from the command line: each new id gets the next row, and keeps it"
printf '%s\n' id,score 1001,0.5 9007199254740993,2.25 1001,9 -7,1.5 >users.csv
printf '%s\n' id 9007199254740993 42 1001 >wanted.csv
show hashery table create users --key int64 --column score:float32
show cat users.csv
show hashery table insert users users.csv --key-column id --on-conflict add
show hashery table find users wanted.csv --key-column id
show hashery table erase users wanted.csv --key-column id

heading "Train embeddings from Python: the vectors and the optimizer stay on the server"
show python "$examples/embeddings.py"

heading "Serve them: processes share one copy of the table, and look ids up without a call"
show python "$examples/shared_lookup.py"

if [[ -n $scan ]]; then
  heading "Voxelize your point cloud into 10 cm cells"
  show hashery voxelize "$scan" --voxel-size 0.1 -o voxels.npz
  scans=("$scan") view=()
else
  heading "Voxelize a simulated lidar scan of a street (for your own: make demo SCAN=FILE)"
  show python "$examples/street_scene.py" street.bin
  show hashery voxelize street.bin --voxel-size 0.1 -o voxels.npz
  heading "The same scan as the SECOND detector takes it: ahead only, at most 5 points a voxel"
  show hashery voxelize street.bin --voxel-size 0.05,0.05,0.1 --range=0,-40,-3,70.4,40,1 \
    --max-points 5 --max-voxels 40000
  heading "Two more scans of the street, and where each of the three was taken"
  show python "$examples/street_scene.py" behind.bin --ahead=-25
  show python "$examples/street_scene.py" crossing.bin --ahead=20
  printf '1 0 0 %s 0 1 0 0 0 0 1 0\n' -25 0 20 >poses.txt
  show cat poses.txt
  scans=(behind.bin street.bin crossing.bin --poses poses.txt)
  view=(--inside "box:-110,-26,-3,110,26,20")
fi

heading "A map: a grid that any number of processes can add scans to"
show hashery grid create map --voxel-size 0.2
show hashery grid insert map "${scans[@]}"

if [[ -z $scan ]]; then
  heading "Free space: a scan's rays clear the cells that they cross"
  show hashery occupancy create space --voxel-size 0.2
  show hashery occupancy insert space street.bin --max-range 25
  heading "The lane ahead is free, the back of the next car is occupied, and its inside is unknown"
  printf '%s\n' x,y,z 5,0.1,-0.5 9.85,0.1,-1.1 12,0.1,-1.1 >places.csv
  show hashery occupancy find space places.csv
  show hashery occupancy export space -o floor.yaml --png floor.png --z=-1.3,0.3
fi

heading "Kill the server and start another: every table and map comes back"
printf '\n$ kill -KILL %s\n' "$server"
stop_server KILL
start_server
show hashery ls
show hashery table find users users.csv --key-column id
show hashery grid export map -o map.ply --png map.png "${view[@]}"

stop_server TERM
server=
printf '\nThe server has stopped. The files are in %s\n' "$output"
