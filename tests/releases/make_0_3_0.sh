#!/bin/bash
# Writes 0.3.0.tar.xz: what release 0.3.0 stores when it processes the demo. Usage: make_0_3_0.sh CHECKOUT_OF_0.3.0
# The archive leaves out the weights, to stay small. The test finds them by their hashes, in models/ or in weights/.
set -euo pipefail
checkout=$(realpath "$1")
archive=$(realpath "$(dirname "$0")")/0.3.0.tar.xz
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"
export PYTHONPATH=$checkout/edge:$checkout/tools TZ=UTC
sottovoce() { python -m sottovoce "$@"; }
run_on_box() { sottovoce "$@" --config box.toml --data box; }

python - "$checkout/edge/sottovoce/demo.flac" <<'PY'
import sys, numpy, soundfile
demo, rate = soundfile.read(sys.argv[1])
for name, slots in {"man": (0, 3, 5), "later": (3,)}.items():
    soundfile.write(f"{name}.wav", numpy.concatenate([demo[6 * slot * rate :][: 6 * rate] for slot in slots]), rate)
PY
public_key=$(sottovoce lab key study.key | grep -o 'age1[0-9a-z]*')
printf 'visitors = "keep"\nhome.id = "elm"\nfeatures.sets = ["eGeMAPSv02"]\nstorage.reserve_mb = 1\n' | tee plain.toml >box.toml

run_on_box enrol Alf man.wav --participant P001
run_on_box process "$checkout/edge/sottovoce/demo.flac" --start "2026-12-01 15:00" --json >heard.jsonl
mapfile -t clips < <(grep -oP '"segment": ?\K[0-9]+' heard.jsonl)
printf 'clip,emotion,valence\n%s,sadness,2\n%s,neutral,3\n' "${clips[0]}" "${clips[1]}" >labels.csv
run_on_box labels import labels.csv --annotator Ann
run_on_box forget --clip "${clips[5]}" --yes
cp -a box plain

# The study collects the first day, and the box takes the receipts. The second day's parcel waits in the inbox.
echo "sync.public_key = \"$public_key\"" >>box.toml
mkdir inbox
run_on_box sync inbox
sottovoce lab collect inbox --key study.key --data study
run_on_box process later.wav --start "2026-12-02 15:00" --json >>heard.jsonl
run_on_box residents consent Alf features
run_on_box sync inbox
run_on_box pause

# A box whose power failed: its journal holds two utterances that its other files have lost.
python - "$checkout/tests" <<'PY'
import shutil, sys
sys.path.append(sys.argv[1])
from samples import NOON, add, opened
with opened("running", home__id="oak") as store:
    add(store)
    store.flush()
    shutil.copytree("running", "crashed")
    add(store, NOON + 60), add(store, NOON + 86400)
    shutil.copy("running/journal", "crashed/journal")
PY

python - "$checkout/models" ./*/voiceprints/*.model <<'PY'
import hashlib, pathlib, sys
for path in map(pathlib.Path, sys.argv[2:]):
    content = path.read_bytes()
    for weights in (network.read_bytes() for network in pathlib.Path(sys.argv[1]).glob("*.tflite")):
        content = content.replace(weights, b"<weights %s>" % hashlib.sha256(weights).hexdigest()[:12].encode())
    path.write_bytes(content)
PY
rm -- */spare/voiceprints/*.model.zlib */reserve
tar --create --xz --sort name --owner 0 --group 0 --file "$archive" \
  box box.toml crashed heard.jsonl inbox plain plain.toml study study.key
