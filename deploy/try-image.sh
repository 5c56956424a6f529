#!/usr/bin/env bash
# Builds the CPU image and runs it with no Docker engine and no registry. For Debian, as root, with buildah,
# debootstrap, micromamba, strip and curl. Arguments go to `buildah build`, such as a --volume for a private CA.
# BASE names a folder in which to keep the base system between runs. FIVESIGHT_FACE_PACK stands in for the default pack
# if the build could not fetch that.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
buildah() { command buildah --root "$scratch/storage" --runroot "$scratch/run" --storage-driver vfs "$@"; }
trap '[ -z "${server:-}" ] || kill "$server" 2>/dev/null; wait; rm -rf --one-file-system "$scratch"' EXIT

system=${BASE:-$scratch/base}
if [ ! -d "$system" ]; then # like python:slim, it is Debian with Python in /usr/local
  debootstrap --variant=minbase bookworm "$system" >/dev/null
  rm -r "${system:?}/usr/local"
  micromamba create --quiet --yes --always-copy --prefix "$system/usr/local" --channel conda-forge python=3.14
  (
    cd "$system/usr/local"
    rm -rf conda-meta include share bin/x86_64-* lib/{*.a,libpython*,libitm*,*tcl*,*tk*,sqlite3*,python3.14/site-packages/*}
    find . -name __pycache__ -prune -exec rm -r {} +
    strip bin/python3.14 lib/python3.14/lib-dynload/*.so
  )
  rm -rf "$system"/var/{cache/apt,lib/apt/lists} "$system"/usr/share/{doc,man,locale,info} # as slim images do
fi
base=$(buildah from scratch)
buildah add --quiet "$base" "$system" /
buildah config --env PATH=/usr/local/bin:/usr/bin:/bin "$base"
buildah commit --quiet --rm "$base" base
buildah build --isolation chroot --pull-never --format docker --build-arg BASE_IMAGE=base --target cpu --tag fivesight "$@" .

container=$(buildah from --pull-never fivesight)
root=$(buildah mount "$container")
megabytes=$(du -s --apparent-size --block-size=1MB "$root" | cut -f1)
options=()
if [ ! -e "$root/opt/fivesight/share/face-pack/pack.json" ]; then
  megabytes=$((megabytes + 39))
  options=(--volume "${FIVESIGHT_FACE_PACK:?The image has no face pack}:/mnt:ro" --env FIVESIGHT_FACE_PACK=/mnt)
fi
echo "With the face pack, the image takes $megabytes MB."
[ "$megabytes" -lt 600 ]
[ -z "$(find "$root/opt/fivesight" -maxdepth 4 -name torch)" ]

# buildah has no --read-only, so it is shown afterwards that nothing outside the volume was written.
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
inside() {
  buildah run --isolation chroot --volume "$PWD/samples:/media:ro" "${options[@]}" \
    --env FIVESIGHT_HOST=127.0.0.1 --env FIVESIGHT_PORT="$port" --env HF_HUB_OFFLINE=1 "$container" -- "$@"
}
[ "$(inside id -u)" = 10001 ]
touch "$scratch/started"
inside sh -c 'echo $$ >/data/pid && exec fivesight serve' &
curl --silent --fail --retry 60 --retry-delay 1 --retry-connrefused "http://127.0.0.1:$port/health/ready"
server=$(inside cat /data/pid)

mapfile -t health < <(buildah inspect --type image --format '{{range .Docker.Config.Healthcheck.Test}}{{println .}}{{end}}' fivesight)
inside "${health[@]:1:3}"
key=$(inside fivesight keys show)
call() { curl --silent --show-error --fail-with-body --header "X-API-Key: $key" "http://127.0.0.1:$port/v1/$1" "${@:2}"; }
ask() { call "$2" --data-binary "@$1" | grep "$3"; }
saved_as() { # each of these formats has a library of its own, which slimming could break
  inside python3 -c "import pillow_heif, PIL.Image as I; pillow_heif.register_heif_opener(); I.open('/media/$1').convert('RGB').save('it.$2')"
  inside cat "it.$2" >"$scratch/it.$2"
  echo "$scratch/it.$2"
}

ask samples/seven.png digits/recognize '"label":"7"'
ask samples/face.png faces/identify '"label":"s12"'
for format in heic avif webp; do ask "$(saved_as beach.jpg $format)" photos/classify '"label":"beach"'; done
inside python3 -c "import imagecodecs, PIL.Image as I; open('it.jxl', 'wb').write(imagecodecs.jpegxl_encode(I.open('/media/beach.jpg')))"
inside cat it.jxl >"$scratch/it.jxl"
ask "$scratch/it.jxl" photos/classify '"label":"beach"'
ask "$(saved_as number.png pdf)" digits/read '"text":"2027"'

ask samples/beach.jpg 'models/places/examples?label=coast' coast
ask samples/table.jpg 'models/places/examples?label=desk' desk
call models/places | grep '"embedder":"dinov2-small'
ask samples/beach.jpg 'photos/classify?model=places' '"label":"coast"'

ask samples/face.png 'people/enroll?name=Sample' Sample
inside fivesight people scan /media --json | grep '"label":"Sample"'
inside fivesight people backup people.backup
inside fivesight people delete Sample
inside sh -c '! grep Sample people.db'
inside fivesight people restore people.backup --replace
ask samples/face.png people/identify '"label":"Sample"'
ask samples/beach.jpg 'photos/classify?model=places' '"label":"coast"'

[ -z "$(find "$root" -xdev -type f -newer "$scratch/started")" ]
echo "The image works."
