#!/bin/bash
# Installs or upgrades Sottovoce on 64-bit Raspberry Pi OS, from this checkout. It needs no compiler, and preserves
# the data and the settings.
#   sudo systemd/install.sh [ROOT.json] [age1...] [--extra NAME]...
# ROOT.json is the study's root of trust for model updates, and age1... its public key, to which the card is sealed.
# An extra (study, onnx) stays installed through later upgrades.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
prefix=/opt/sottovoce data_directory=/var/lib/sottovoce config_file=/etc/sottovoce/config.toml
web_unit=sottovoce-web.service

exit_with_error() { echo "error: $1" >&2; exit 1; }
has_public_key() { grep -qsE "^ *public_key *= *[\"']$1" $config_file; }
is_systemd_running() { [[ -d /run/systemd/system ]]; } # false while building an image
is_web_enabled() { systemctl is-enabled --quiet $web_unit 2>/dev/null || systemctl is-active --quiet $web_unit 2>/dev/null; }
# Sets the key $1 to the string $2, if its value is empty.
set_if_empty() { sed -i "s|^$1 = \"\" *|$1 = \"$2\"  |" $config_file; }

root_of_trust='' public_key='' extras=()
while (($#)); do
  if [[ $1 == --extra ]]; then
    shift
    [[ ${1:-} =~ ^(study|onnx)$ ]] || exit_with_error "--extra is '${1:-}'; expected study or onnx"
    extras+=("$1")
  elif [[ $1 =~ ^age1[a-z0-9]*$ ]]; then
    public_key=$1
  else
    root_of_trust=$1
  fi
  shift
done

[[ $EUID == 0 ]] || exit_with_error "run this with sudo"
[[ $(getconf LONG_BIT) == 64 ]] || exit_with_error "this needs the 64-bit system: there are no 32-bit wheels"
if [[ $root_of_trust == AGE-SECRET-KEY-* ]] || grep -qs AGE-SECRET-KEY- -- "$root_of_trust"; then
  exit_with_error "that is the study's secret key, which must never be on a box; give the public one (age1...)"
fi
if [[ $public_key ]] && has_public_key age1 && ! has_public_key "$public_key"; then
  exit_with_error "$config_file has another sync.public_key; change it there"
fi
[[ -z $root_of_trust || -f $root_of_trust ]] || exit_with_error "$root_of_trust: no such file"
umask 022

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends python3-venv libportaudio2 praat openssh-client sudo

groupadd --system --force sottovoce
groupadd --system --force gpio
id sottovoce &>/dev/null || useradd --system -g sottovoce -G audio,gpio -d $data_directory -s /usr/sbin/nologin sottovoce
id sottovoce-web &>/dev/null || useradd --system -g sottovoce -d /nonexistent -s /usr/sbin/nologin sottovoce-web
for directory in $data_directory $data_directory/{clips,tombstones}; do
  [[ -d $directory ]] || install -d -o sottovoce -g sottovoce -m 750 "$directory"
done
[[ -d $data_directory/annotation ]] || install -d -o sottovoce -g sottovoce -m 770 $data_directory/annotation

[[ ! -f $prefix/venv/extras ]] || mapfile -t -O ${#extras[@]} extras <$prefix/venv/extras
# A custom speaker model needs ONNX Runtime, and so do the voiceprints that it made.
if grep -qsE '^model *= *"[^"]' $config_file || compgen -G "$prefix/venv/lib/*/site-packages/onnxruntime" >/dev/null; then
  extras+=(onnx)
fi
if is_web_enabled && [[ -z $public_key ]] && ! has_public_key age1; then
  extras+=(study)
fi

# Each version has its own virtual environment, which is activated only after it has processed the demo.
mkdir -p $prefix
exec {lock_descriptor}<$prefix
flock $lock_descriptor # excludes `sottovoce update --software`
new_venv=$(mktemp -d $prefix/venv-XXXXXX)
# Debian 13's /tmp is a tmpfs of half the RAM. Wheels are unpacked on the card, which leaves the RAM to the demo.
TMPDIR=$(mktemp -d $prefix/tmp-XXXXXX)
export TMPDIR
trap 'rm -rf "$TMPDIR"; [[ $(readlink $prefix/venv) == "$new_venv" ]] || rm -rf "$new_venv"' EXIT
/usr/bin/python3 -m venv "$TMPDIR/bootstrap"
"$TMPDIR/bootstrap/bin/pip" install --quiet --no-cache-dir --only-binary :all: uv
mv "$TMPDIR/bootstrap/bin/uv" $prefix/uv # software updates use it too
# Raspberry Pi OS has an older Python, so uv downloads one. PATH omits home directories, which the service cannot read.
uv=(env PATH=/usr/local/bin:/usr/bin UV_PYTHON_INSTALL_DIR="$prefix/python" "$prefix/uv" --quiet --no-cache)
"${uv[@]}" venv --project "$checkout" "$new_venv"
chmod 755 "$new_venv"
printf '%s\n' "${extras[@]}" | sed '/^$/d' | sort -u >"$new_venv/extras"
"${uv[@]}" export --project "$checkout" --frozen --no-dev --no-emit-project "${extras[@]/#/--extra=}" >"$TMPDIR/requirements.txt"
# The lock is complete, and omits libraries that openSMILE declares but the device never imports.
"${uv[@]}" pip install --python "$new_venv" --no-deps --only-binary :all: --requirement "$TMPDIR/requirements.txt"
"${uv[@]}" pip install --python "$new_venv" --no-deps "$checkout"
# The service cannot write bytecode. The libraries' tests are most of their source, and are excluded.
"$new_venv/bin/python" -m compileall -qq -j 0 -x /tests/ "$new_venv/lib" || true
if [[ $public_key ]]; then
  "$new_venv/bin/python" -c 'import sys, pyrage; pyrage.x25519.Recipient.from_str(sys.argv[1])' "$public_key" 2>/dev/null ||
    exit_with_error "$public_key is mistyped; \`sottovoce lab key\` printed it, and wrote it into the first line of the key's file"
fi
"$new_venv/bin/sottovoce" run --demo --data "$TMPDIR/demo"
sync --file-system "$new_venv"
# The services run `venv`. `stable` differs from it only while a software update is on trial.
ln -sfn "$new_venv" $prefix/venv
ln -sfn "$new_venv" $prefix/stable

if [[ ! -f $config_file ]]; then
  install -D -m 640 "$checkout/config.toml" $config_file
  set_if_empty data $data_directory
fi
chgrp sottovoce $config_file
if [[ $root_of_trust ]]; then
  install -m 644 "$root_of_trust" /etc/sottovoce/root.json
  set_if_empty root /etc/sottovoce/root.json
fi
if [[ $public_key ]] && ! has_public_key "$public_key"; then
  grep -q '^ *\[sync\]' $config_file || printf '\n[sync]\n' >>$config_file
  sed -i -e '/^ *public_key *=/d' -e "/^ *\[sync\]/a public_key = \"$public_key\"" $config_file
fi
install -m 755 "$checkout/systemd/wrapper.sh" /usr/local/bin/sottovoce

# MemorySwapMax=0 needs the memory controller, which a Pi's kernel disables by default. Until the next boot enables it,
# swap is off. Its units are masked, or else systemd would activate zram again when it next starts any service.
kernel_arguments=/boot/firmware/cmdline.txt
if [[ -f $kernel_arguments ]]; then
  grep -q cgroup_enable=memory $kernel_arguments || sed -i '1s/$/ cgroup_enable=memory/' $kernel_arguments
  if is_systemd_running && ! grep -qw memory /sys/fs/cgroup/cgroup.controllers; then
    systemctl list-units --all --type swap --plain --no-legend | cut -d ' ' -f 1 |
      xargs --no-run-if-empty --delimiter '\n' systemctl mask --quiet --runtime
    swapoff --all
  fi
fi

cp -r "$checkout"/systemd/{sottovoce*,media-sottovoce.mount} /etc/systemd/system/
install -D -m 644 -t /etc/udev/rules.d "$checkout/systemd/90-sottovoce.rules"
systemctl enable --quiet sottovoce.service ${root_of_trust:+sottovoce-update.timer}
if has_public_key age1 && is_web_enabled; then # it would fail, and restart indefinitely
  systemctl disable --quiet $web_unit
  ! is_systemd_running || systemctl stop $web_unit
  echo "The web page is disabled: this box's clips are sealed, so annotate them at the study."
fi
if is_systemd_running; then
  systemctl daemon-reload
  systemctl restart sottovoce.service ${root_of_trust:+sottovoce-update.timer}
  systemctl try-restart $web_unit sottovoce-drop.service
fi
find $prefix -maxdepth 1 \( -name 'venv-*' -o -name 'tmp-*' \) ! -path "$new_venv" -exec rm -r {} +
echo "Installed. Next: sottovoce doctor, then sottovoce enrol NAME."
