#!/bin/bash
# Checks under qemu that the aarch64 install resolves from wheels, and that its results for the demo match x86-64's.
# Run it on x86-64 Debian 12, with qemu-user-static, micromamba and uv installed. It takes a few minutes and changes no system file.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
sysroot=$scratch/root
mkdir -p "$scratch"/{lists/partial,debs/partial} "$sysroot/proc"
touch "$scratch/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$scratch/lists"
  -o "Dir::State::status=$scratch/status" -o "Dir::Cache=$scratch" -o "Dir::Cache::archives=$scratch/debs"
  -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends libstdc++6 praat
for deb in "$scratch"/debs/*.deb; do dpkg -x "$deb" "$sysroot"; done
python_version=$(<.python-version)
micromamba create --quiet --yes --platform linux-aarch64 --channel conda-forge --prefix "$scratch/python-prefix" "python=$python_version" --no-pyc
# LiteRT selects its kernels from this file.
printf 'processor\t: 0\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd03\nCPU revision\t: 4\n\n' >"$sysroot/proc/cpuinfo"

uv export --quiet --frozen --no-dev --no-emit-project >"$scratch/requirements.txt"
uv build --quiet --wheel --out-dir "$scratch"
install=(uv pip install --quiet --target "$scratch/site" --python-version "$python_version" --python-platform aarch64-manylinux_2_36 --no-build)
"${install[@]}" --no-deps --requirement "$scratch/requirements.txt"
"${install[@]}" --no-deps "$scratch"/*.whl

# Without binfmt, each ARM program is started through a wrapper; the daemon's children find Python's by argv[0].
qemu="qemu-aarch64-static -cpu cortex-a53 -L $sysroot -E LD_LIBRARY_PATH=/usr/lib/aarch64-linux-gnu/pulseaudio"
printf '#!/bin/sh\nPYTHONHOME=%s PYTHONPATH=%s exec %s -0 %s %s "$@"\n' \
  "$scratch/python-prefix" "$scratch/site" "$qemu" "$scratch/python" "$scratch/python-prefix/bin/python$python_version" >"$scratch/python"
printf '#!/bin/sh\nexec %s %s "$@"\n' "$qemu" "$sysroot/usr/bin/praat_nogui" >"$scratch/praat_nogui"
chmod +x "$scratch/python" "$scratch/praat_nogui"
printf '[analysis]\ntimeout_s = 600\n' >"$scratch/config.toml"
demo=(run --demo --json --config "$scratch/config.toml")
PATH=$scratch:$PATH "$scratch/python" -m sottovoce "${demo[@]}" --data "$scratch/arm-data" >"$scratch/arm.jsonl"
uv run sottovoce "${demo[@]}" --data "$scratch/x86-data" >"$scratch/x86.jsonl"

uv run python - "$scratch" <<'EOF'
import json
import sys
from pathlib import Path

import numpy as np
import soundfile

from sottovoce.audio.spectrum import compute_log_mel

arm, x86 = ([json.loads(line) for line in Path(sys.argv[1], f"{name}.jsonl").open()] for name in ("arm", "x86"))
assert len(arm) == len(x86) == 6
pairs = list(zip(arm, x86))
boundary_error_s = max(abs(a[key] - b[key]) for a, b in pairs for key in ("start", "end"))
score_error = max(abs(a["scores"][label] - score) for a, b in pairs for label, score in b["scores"].items())
clips = [[soundfile.read(line["clip"], dtype="float32")[0] for line in pair] for pair in pairs]
correlation = min(np.corrcoef([compute_log_mel(clip)[:300].ravel() for clip in pair])[0, 1] for pair in clips)
print(f"boundaries differ by at most {boundary_error_s:.2f} s and probabilities by {score_error:.2f}")
print(f"spectrograms correlate by {correlation:.2f}")
assert boundary_error_s <= 0.05 and score_error <= 0.15 and correlation >= 0.9
EOF
