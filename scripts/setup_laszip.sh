#!/usr/bin/env bash
# Unpacks the source of LASzip, the LAZ decoder, into build/laszip. Debian 12 has no package of it.
source "$(dirname "$0")/prelude.sh"

readonly folder=build/laszip pin=scripts/requirements/laszip.txt
cmp --silent $pin $folder/unpacked.txt && exit 0

.venv/bin/pip --version >/dev/null 2>&1 || scripts/setup_python.sh
say "Unpacking LASzip into $folder"
rm -rf $folder
.venv/bin/python -m pip download --quiet --disable-pip-version-check --no-deps --no-binary laszip \
  --dest $folder --requirement $pin >&2
tar --extract --file $folder/*.tar.gz --directory $folder --no-same-owner --touch \
  --strip-components 4 --wildcards '*/src/vendor/LASzip-*/*'
rm $folder/*.tar.gz
cp $pin $folder/unpacked.txt
