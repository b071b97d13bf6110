#!/bin/bash
# Writes 0.2.0.tar.xz: what release 0.2.0 stores when it hears the demo. Usage: make_0_2_0.sh CHECKOUT_OF_0.2.0
# The archive leaves out the weights, to stay small. The test finds them by their hashes, in models/ or in weights/.
set -euo pipefail
old=$(realpath "$1")
archive=$(realpath "$(dirname "$0")")/0.2.0.tar.xz
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PYTHONPATH=$old/edge:$old/tools TZ=UTC
sottovoce() { python -m sottovoce "$@"; }
box() { sottovoce "$@" --config box.toml --data box; }

# The man's three utterances, to enrol him.
python - "$old/edge/sottovoce/demo.flac" <<'PY'
import sys, numpy, soundfile
demo, rate = soundfile.read(sys.argv[1])
soundfile.write("man.wav", numpy.concatenate([demo[6 * slot * rate :][: 6 * rate] for slot in (0, 3, 5)]), rate)
PY
public_key=$(sottovoce lab key study.key | grep -o 'age1[0-9a-z]*')
cat >box.toml <<TOML
visitors = "keep"
home.id = "elm"
features.sets = ["eGeMAPSv02"]
storage.reserve_mb = 1
sync.public_key = "$public_key"
TOML

box enrol Alf man.wav
box process "$old/edge/sottovoce/demo.flac" --start "2026-12-01 15:00" --json >heard.jsonl
mapfile -t clips < <(grep -oP '"segment": ?\K[0-9]+' heard.jsonl)
printf 'clip,emotion,valence\n%s,sadness,2\n%s,neutral,3\n' "${clips[0]}" "${clips[1]}" >labels.csv
box labels import labels.csv --annotator Ann
box forget --clip "${clips[5]}" --yes
mkdir inbox
box sync inbox
cp -r inbox collected
sottovoce lab collect collected --key study.key --data study
box pause

mkdir bundle
cp "$old/models/bundle.json" bundle
python - "$old/models/speaker.tflite" box/voiceprints/*.model <<'PY'
import pathlib, sys
weights, kept = map(pathlib.Path, sys.argv[1:])
kept.write_bytes(kept.read_bytes().replace(weights.read_bytes(), b"<weights>"))
PY
tar --create --xz --sort name --owner 0 --group 0 --file "$archive" box box.toml bundle heard.jsonl inbox study study.key
