#!/usr/bin/env bash
# Usage: stage_image.sh FOLDER
# Gathers what the container image holds under /usr/local, from a build with GRPC=current.
source "$(dirname "$0")/prelude.sh"

readonly stage=$1 grpc=$PWD/build/grpc programs=(build/bin/hasheryd build/bin/hashery)
readonly libraries=$stage/lib/hashery documents=$stage/share/doc/hashery

install -D --strip --target-directory "$stage/bin" "${programs[@]}"
# shellcheck disable=SC2016
patchelf --force-rpath --set-rpath '$ORIGIN/../lib/hashery' "$stage"/bin/*
install -d "$stage/libexec"
mv "$stage/bin/hashery" "$stage/libexec"
install deploy/container/hashery.sh "$stage/bin/hashery"
install -D --target-directory "$libraries" deploy/make_secrets.sh
install -D --target-directory "$libraries/container" deploy/container/start.sh
install -D scripts/is_ready.sh "$libraries/is-ready"
install -D --mode 644 LICENSE "$documents/copyright"
install -D --mode 644 --target-directory "$documents/laszip" build/laszip/COPYING*
# These are compiled in, so apt puts neither them nor their licences into the image.
for package in libcli11-dev libxxhash-dev nlohmann-json3-dev; do
  install -D --mode 644 --target-directory "$documents/$package" "/usr/share/doc/$package/copyright"
done

# conda-forge's libraries are copied. The system's are named, for apt to install.
loaded=$(ldd "${programs[@]}" | awk '$2 == "=>" { print $3 }' | sort -u)
for library in $loaded; do
  if [[ $library == "$grpc"/* ]]; then
    install --strip --mode 644 "$library" "$libraries"
  else
    dpkg-query --search "*/$(basename "$(realpath "$library")")" | cut -d : -f 1
  fi
done | sort -u >"$documents/packages.txt"

# The record of each package, which vulnerability scanners read, and its licence.
install -D --mode 644 --target-directory "$libraries/conda-meta" "$grpc"/conda-meta/*.json
for record in "$grpc"/conda-meta/*.json; do
  licences=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$record")/info/licenses
  [[ ! -d $licences ]] || cp -r "$licences" "$documents/$(basename "$record" .json)"
done
cp -r "$grpc"/share/licenses/* "$documents"
chmod -R a+rX "$stage"
