#!/bin/bash
# Unpacks Debian's llama-server into DIR, for use at the path PREFIX on any Linux system:
#
#   unpack.sh DIR PREFIX MIRROR SUITE COMPONENTS PACKAGE...
#
# apt only downloads, with settings of its own, so no package's script runs and nothing is installed.
set -euo pipefail
dir=$1 prefix=$2 mirror=$3 suite=$4 components=$5
shift 5

work=$dir/work
tree=$work/tree
mkdir -p "$work/lists/partial" "$work/archives/partial" "$tree" "$dir/bin" "$dir/lib"

echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite $components" >"$work/sources.list"
# The server does not need the first two. The CUDA driver's library must be the host's own, which matches its kernel.
cat >"$work/status" <<END
Package: host
Status: install ok installed
Architecture: all
Version: 1
Provides: debconf (= 9999), wget, libcuda1 (= 9999)
END

apt=(
  apt-get --quiet --yes
  -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
  -o "Dir::State=$work" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work"
  -o APT::Sandbox::User=root -o Acquire::Languages=none -o Acquire::Retries=3
  # The index of these suites expires in a week, and mirrors can lag. Its signature is still checked.
  -o Acquire::Check-Valid-Until=false
)
"${apt[@]}" --error-on=any update
"${apt[@]}" install --download-only --no-install-recommends patchelf "$@"
for archive in "$work"/archives/*.deb; do
  dpkg-deb --fsys-tarfile "$archive" | tar --extract --no-same-owner --directory "$tree"
  dpkg-deb --show "$archive" | tr '\t' ' ' >>"$dir/debian-packages.txt"
done

# llama-server looks for its back ends beside itself.
mv "$tree/usr/bin/llama-server" "$tree"/usr/lib/*/ggml/backends*/*.so "$dir/bin/"
find "$tree/usr/lib" -maxdepth 3 -name '*.so*' -not -path '*/gconv/*' -path '*-linux-gnu/*' -exec mv --target-directory "$dir/lib" {} +
mv "$tree/usr/share/doc" "$dir/doc" # the licences

# The server needs a newer C library than most hosts have, so it uses the one that came with it.
loader=$(basename "$dir"/lib/ld-linux-*.so.*)
patchelf=("$dir/lib/$loader" --library-path "$dir/lib" "$tree/usr/bin/patchelf")
# A library's own search path would hide the program's.
for library in "$dir"/lib/lib{llama,ggml,mtmd}*.so* "$dir"/bin/*.so; do
  [ -L "$library" ] || "${patchelf[@]}" --remove-rpath "$library"
done
# shellcheck disable=SC2016 # the loader expands $ORIGIN
"${patchelf[@]}" --set-interpreter "$prefix/lib/$loader" --force-rpath --set-rpath '$ORIGIN/../lib' "$dir/bin/llama-server"

rm -rf "$work"
chmod -R a+rX "$dir"
