#!/bin/bash
# Boots Debian 13 as a Pi 3 B+ would be set up: 1 GB, /tmp on tmpfs, swap on zram, the memory controller off
# and cloud-init's files on a FAT boot partition. Then it uses Sottovoce there as a technician and a study would.
#   sudo tests/boot/run.sh WORK       a box from `lab provision`
#   sudo tests/boot/run.sh WORK OLD   a box with the release in the checkout OLD and its data, which is upgraded by hand
# WORK is a directory for the disk image (6 GB). Each step that passes is recorded in WORK/passed, and the guest keeps
# running after a failure, so the same command resumes from there.
# It needs x86-64 Debian, this project's environment on the PATH, mmdebstrap, dosfstools, mtools, gcc, make, flex, bison and bc.
# The kernel is Debian's User-Mode Linux, which runs programs natively, needs no KVM, and is in a network namespace of
# its own. The microphone is snd-aloop, and the LED ring is everloop.py.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "${1:?name a working directory}/passed"
work_directory=$(realpath "$1") old_checkout=${2:+$(realpath "$2")}
root=$work_directory/root
cd "$work_directory"

run_ssh() { nsenter --net --target "$(<guest.pid)" ssh -F none -q -o UserKnownHostsFile=known_hosts -o ConnectTimeout=60 "$@"; }
run_in_guest() { run_ssh -i key root@10.0.2.15 "$@"; }
run_guest_step() { run_in_guest /srv/checkout/tests/boot/steps.sh "${@@Q}"; }
run_at_study() { sottovoce lab "$@" --data study/data; }
is_guest_running() { [[ -f guest.pid ]] && kill -0 "$(<guest.pid)" 2>/dev/null; }
# Replaces the shell with a function of steps.sh, in the image's tree and with WORK on /mnt.
exec_in_chroot() {
  install "$checkout/tests/boot/steps.sh" "$root/srv/steps.sh"
  # shellcheck disable=SC2016  # the inner shell expands it
  exec unshare --mount --net --pid --kill-child sh -c 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" &&
    mount --bind . "$0/mnt" && exec env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin chroot "$0" /srv/steps.sh "$@"' "$root" "$@"
}
archive_checkout() { git -C "$checkout" ls-files -z --cached --others --exclude-standard | tar -C "$checkout" --null -T - -cf -; }
# Runs each named step that has not passed yet: a function of this file, or else of steps.sh.
run_steps() {
  for step; do
    [[ ! -f passed/$step ]] || continue
    echo "== $step, at $SECONDS s"
    if declare -F "$step" >/dev/null; then "$step"; else run_guest_step "$step"; fi
    touch "passed/$step"
  done
}

bootstrap_debian() {
  rm -rf "$root"
  local system=systemd-sysv,systemd-zram-generator,udev,dbus,kmod,user-mode-linux,cloud-init,network-manager,tzdata
  local tools=openssh-server,alsa-utils,curl,procps,iproute2,dosfstools
  local installer_packages=sudo,python3-venv,libportaudio2,praat
  mmdebstrap --quiet --variant=apt --include=$system,$tools,$installer_packages trixie "$root" http://deb.debian.org/debian
}

# Debian builds this kernel without ALSA, so snd-aloop is compiled from the same source and configuration.
build_sound_modules() (
  rm -rf linux sound-modules && mkdir -p linux sound-modules && cd linux
  echo 'deb-src http://deb.debian.org/debian trixie main' >"$root/etc/apt/sources.list"
  local apt=(apt-get -qq -o "Dir=$root" -o APT::Sandbox::User=root) version
  # shellcheck disable=SC2016  # dpkg-query expands it
  version=$(chroot "$root" dpkg-query --show --showformat '${Built-Using}' user-mode-linux | grep -oP 'linux \(= \K[^)]+')
  "${apt[@]}" update
  "${apt[@]}" source --download-only "linux=$version"
  tar --strip-components 1 --exclude "linux-${version%-*}/drivers/*.[ch]" -xf linux_*.orig.tar.xz
  zcat "$root/usr/share/doc/user-mode-linux/config.gz" >.config
  sed -i '/depends on HAS_IOMEM/d' sound/Kconfig # snd-aloop uses none
  sed -i 's/ if EXPERT$//' sound/core/Kconfig      # for the fast lookup, which needs code that this kernel lacks
  scripts/config -m SOUND -m SND -m SND_ALOOP -d SND_CTL_FAST_LOOKUP -d SND_USB
  make --silent ARCH=um olddefconfig modules_prepare
  # The kernel itself is not built, so its symbols are resolved only when the modules are loaded.
  make --silent ARCH=um M=sound KBUILD_MODPOST_WARN=1 modules 2>make.log || { cat make.log && false; }
  find sound -name '*.ko' -exec cp -t ../sound-modules {} +
  cd .. && rm -r linux
)

# In place of the Python that uv would download: this environment's, which must be relocatable.
copy_python() { cp -rT "$(python -c 'import sys; print(sys.base_prefix)')/." "$root/usr/local"; }

download_wheels() {
  local pip=(uv tool run --quiet --python "$(<"$checkout/.python-version")" pip download --quiet --quiet --only-binary :all:
    --dest "$root/srv/wheels")
  local export=(uv export --quiet --frozen --no-dev --no-emit-project --no-hashes)
  "${export[@]}" --project "$checkout" --extra study >requirements.txt
  "${pip[@]}" --no-deps --ignore-requires-python --requirement requirements.txt
  if [[ $old_checkout ]]; then
    "${export[@]}" --project "$old_checkout" >requirements.txt
    "${pip[@]}" --no-deps --ignore-requires-python --requirement requirements.txt
  fi
  "${pip[@]}" uv hatchling
  printf '[global]\nno-index = true\nfind-links = /srv/wheels\n' >"$root/etc/pip.conf"
  mkdir -p "$root/etc/uv"
  printf 'no-index = true\nfind-links = ["/srv/wheels"]\n' >"$root/etc/uv/uv.toml"
  : >"$root/etc/apt/sources.list"
}

# The demo's man and woman, and its room noise.
write_audio() {
  python - "$root/srv" <<'PYTHON'
import sys

import numpy as np
import soundfile

from sottovoce import DEMO

slots = soundfile.read(DEMO, dtype="int16")[0][: 42 * 16000].reshape(7, -1)
np.random.default_rng(0).normal(0, slots[0, :8000].std(), 32000).astype("<i2").tofile(f"{sys.argv[1]}/room.raw")
slots[[0, 3, 5]].tofile(f"{sys.argv[1]}/man.raw")
slots[0].tofile(f"{sys.argv[1]}/sentence.raw")
soundfile.write(f"{sys.argv[1]}/woman.wav", slots[[1, 4, 6]].ravel(), 16000)
PYTHON
}

configure_system() {
  rm -f key
  ssh-keygen -q -t ed25519 -N '' -f key
  install -D -m 600 key.pub "$root/root/.ssh/authorized_keys"
  echo "10.0.2.15 $(<"$root/etc/ssh/ssh_host_ed25519_key.pub")" >known_hosts
  [[ -z $old_checkout ]] || git -C "$old_checkout" archive --prefix=old/ HEAD | tar -C "$root/srv" -xf -
  (exec_in_chroot configure_chroot)
}

# The guest is the study's SFTP and web server too.
provision_box() {
  rm -rf study && mkdir study
  sottovoce lab key study/secret.key
  run_at_study publish models --repo study/www --keys study/keys
  run_at_study publish --software --repo study/www --keys study/offline-keys
  printf '%s\n' home,participant,timezone,wifi_ssid,wifi_password 'elm,P017,Europe/London,Café; 2,#a b\c;d=e' \
    oak,P018,Europe/London,, >study/roster.csv
  printf '[capture]\nsource = "hw:0,1"\nchannels = 1\n' >study/template.toml
  run_at_study provision study/roster.csv --out study/cards --key study/secret.key --template study/template.toml \
    --destination study@localhost:/inbox --host-key "$root/etc/ssh/ssh_host_ed25519_key.pub" \
    --repo study/www --url http://127.0.0.1:8000 --software-updates
  cp study/cards/authorized_keys "$root/etc/ssh/study_authorized_keys"
  cp -rT study/www "$root/srv/www"
}

create_disks() {
  rm -f disk.img boot.img stick.img
  mke2fs -q -t ext4 -d "$root" disk.img 6G
  mkfs.vfat -C -n BOOTFS boot.img 131072 >/dev/null
  mkfs.vfat -C -n BLANK stick.img 32768 >/dev/null
  echo 'root=/dev/ubda rw quiet' >cmdline.txt
  echo 'dsmode: local' >meta-data
  mcopy -i boot.img cmdline.txt meta-data ::
  [[ $old_checkout ]] || mcopy -i boot.img study/cards/elm/* ::
}

start_guest() {
  if ! is_guest_running; then
    local kernel_arguments
    kernel_arguments=$(mtype -i boot.img ::cmdline.txt)
    # A Pi's firmware disables the memory controller, and only its kernel knows the argument that overrides that.
    [[ $kernel_arguments == *cgroup_enable=memory* ]] || kernel_arguments+=' cgroup_disable=memory'
    (exec_in_chroot run_kernel "$kernel_arguments") </dev/null &>console.log &
    echo $! >guest.pid
    sleep 2
  fi
  until run_in_guest true; do is_guest_running && sleep 5 || return 1; done
  run_in_guest systemctl is-system-running --wait || true
  archive_checkout | run_in_guest 'rm -rf /srv/checkout && mkdir /srv/checkout && tar -C /srv/checkout -xmf -'
}

restart_guest() {
  while is_guest_running; do sleep 2; done
  start_guest
}

reboot_guest() {
  run_in_guest systemctl poweroff || true
  restart_guest
}

upload_inbox() { tar -C study -cf - inbox | run_in_guest runuser -u study -- tar -C /srv/sftp -xmf -; }

# The study's receipts and desired state go to the server, the box syncs, and the study collects.
exchange_parcels() {
  [[ ! -d study/inbox ]] || upload_inbox
  run_guest_step run_timer sottovoce-sync
  run_in_guest tar -C /srv/sftp -cf - inbox | tar -C study -xf -
  run_at_study collect study/inbox --key study/secret.key
}

upload_repository() { tar -C study -cf - www | run_in_guest tar -C /srv -xmf -; }
assert_fleet_shows() { (run_at_study fleet --json || true) | grep "\"home\": \"$1\"" | grep -F "$2"; }

test_technician_login() {
  local login=(run_ssh -i study/cards/technician.key technician@10.0.2.15)
  "${login[@]}" 'sottovoce status --json || true' | grep -F '"home": "elm"' >/dev/null
  "${login[@]}" journalctl -o cat -u install-sottovoce | grep '^Installed'
}

test_collect() {
  exchange_parcels
  diff <(run_in_guest 'cd /var/lib/sottovoce && find clips -type f | sed "s/\..*//" | sort') \
    <(cd study/data/homes/elm && find clips -type f | sed 's/\..*//' | sort)
  assert_fleet_shows oak 'never synced'
}

test_remote_settings() {
  run_at_study settings set storage.quota_gb=3 --home elm
  assert_fleet_shows elm '"settings_state": "pending"'
  exchange_parcels
  run_guest_step wait_until 300 "assert_status_shows '\"settings_state\": \"applied\"'"
  run_guest_step assert_status_shows '"storage.quota_gb": 3'
  exchange_parcels
  assert_fleet_shows elm '"settings_state": "applied"'
}

test_settings_rollback() {
  run_at_study settings set storage.quota_gb=4 --home elm
  upload_inbox
  run_guest_step assert_settings_roll_back
  run_guest_step assert_status_shows '"storage.quota_gb": 3'
}

test_model_update() {
  PYTHONPATH=$checkout/tests:${PYTHONPATH:-} python -c \
    'import pathlib, servers; servers.create_constant_bundle(pathlib.Path("study/bundle"), "updated")'
  run_at_study publish study/bundle --repo study/www --keys study/keys --pilot elm
  upload_repository
  run_guest_step assert_models_update
}

# Publishes this checkout as the version $1, with the Python statement $2 added to the package.
publish_software() {
  rm -rf release && mkdir release
  archive_checkout | tar -C release -xf -
  sed -i "s/^__version__ = .*/__version__ = \"$1\"\n$2/" release/edge/sottovoce/__init__.py
  uv build --quiet --wheel --out-dir release/dist release
  run_at_study publish --software release/dist/*.whl --repo study/www --keys study/offline-keys --pilot elm
  upload_repository
}

test_software_update() {
  publish_software 90.0 pass
  run_guest_step run_timer sottovoce-software
  exchange_parcels
  assert_fleet_shows elm '"software_version": "90.0"'
}

# This version passes the demo, but its service cannot start. The power is cut as soon as the box has switched to it.
test_software_rollback_after_power_cut() {
  publish_software 91.0 'assert "--service" not in __import__("sys").argv'
  run_guest_step start_software_trial
  kill -KILL "$(<guest.pid)"
  restart_guest
  run_guest_step assert_software_rolled_back 90.0
}

run_steps bootstrap_debian build_sound_modules copy_python download_wheels write_audio configure_system
[[ $old_checkout ]] || run_steps provision_box
run_steps create_disks
start_guest
if [[ $old_checkout ]]; then
  run_steps test_upgrade test_old_data test_swap_stays_off test_doctor test_web_page
else
  run_steps test_first_boot test_wifi_profile test_technician_login test_swap_stays_off test_doctor test_late_ring \
    test_enrolment test_pause reboot_guest test_pause_after_reboot test_sandbox test_watchdog test_collect \
    test_remote_settings test_settings_rollback test_model_update test_software_update \
    test_software_rollback_after_power_cut test_usb_stick
fi
run_in_guest systemctl poweroff || true
echo "All steps passed."
