#!/bin/bash
# The steps that run.sh runs inside the guest, or in a chroot of its tree: steps.sh FUNCTION [ARGUMENT]...
# Each can be repeated after a failure.
set -euo pipefail
data_directory=/var/lib/sottovoce config_file=/etc/sottovoce/config.toml prefix=/opt/sottovoce
trap 'journalctl -n 15 --no-pager -u "*sottovoce*" >&2; echo "failed: $BASH_COMMAND" >&2' ERR
set -E

# The technician is an ordinary user with sudo, whose home directory has mode 0700.
run_as_technician() { setpriv --reuid technician --regid technician --init-groups --reset-env env -C /home/technician "$@"; }
set_setting() { sed -i "/^\[$1\]/,/^\[/ s|^$2 = .*|$2 = $3|" $config_file && grep -qF "$2 = $3" $config_file; }
get_property() { systemctl show --value --property "$2" "$1"; }
count_results() { cat $data_directory/results/*.arff 2>/dev/null | grep -c '^[0-9]' || true; }
count_environments() { find $prefix -maxdepth 1 -name 'venv-*' | wc -l; }
# Evaluates the condition $2 until it holds, for at most $1 seconds.
wait_until() {
  local deadline=$((SECONDS + $1))
  until eval "$2"; do
    ((SECONDS < deadline)) || { echo "timeout after $1 s: $2" >&2 && return 1; }
    sleep 2
  done
}
has_logged() { journalctl -q -o cat "_SYSTEMD_INVOCATION_ID=$(get_property sottovoce InvocationID)" | grep "^$1" >/dev/null; }
is_ring_lit() { [[ -f /run/everloop && -n $(tr -d '\0' </run/everloop) ]]; }
is_microphone_closed() { grep -q closed /proc/asound/card0/pcm1c/sub0/status; }
play_audio() { for name; do cat "/srv/$name.raw"; done >/run/speech.part && mv /run/speech.part /run/speech; }
assert_status_shows() { (run_as_technician sottovoce status --json || true) | grep -F "$1" >/dev/null; }
# The sentence is repeated, since a busy host can make the capture overflow.
assert_speech_is_stored() {
  local result_count
  wait_until 300 'has_logged listening'
  result_count=$(count_results)
  wait_until 300 "play_audio sentence && sleep 15 && ((\$(count_results) > $result_count))"
}
# Makes the shipped timer $1 due at once, and waits for its service to succeed.
run_timer() {
  mkdir -p "/run/systemd/system/$1.timer.d"
  printf '[Timer]\nOnActiveSec=1\nRandomizedDelaySec=0\nAccuracySec=1\n' >"/run/systemd/system/$1.timer.d/now.conf"
  wait_until 1800 "[[ \$(get_property $1 ActiveState) != activating ]]"
  local last_exit
  last_exit=$(get_property "$1" ExecMainExitTimestampMonotonic)
  systemctl daemon-reload
  systemctl restart "$1.timer"
  rm "/run/systemd/system/$1.timer.d/now.conf" # or the next reload would make it due again
  wait_until 1800 "[[ \$(get_property $1 ExecMainExitTimestampMonotonic) -gt $last_exit ]]"
  [[ $(get_property "$1" Result) == success ]]
}

# room.service: loads the sound card's driver after the service has started, and plays room noise and /run/speech.
play_room() {
  modprobe snd-aloop
  while cat /srv/room.raw; do
    [[ ! -f /run/speech ]] || { cat /run/speech && rm /run/speech; }
  done | aplay -q -D plughw:0,0 -t raw -f S16_LE -r 16000 -c 1 --buffer-time 2000000
}

# Boots the disks in /mnt with the kernel arguments $1, and returns when the guest has powered off.
run_kernel() {
  mount -t tmpfs tmpfs /dev/shm # holds the guest's RAM
  ip tuntap add tap0 mode tap
  ip address add 10.0.2.2/24 dev tap0
  ip link set tap0 up gso_max_segs 1 # the guest drops frames that are larger than its MTU
  set -m # as a process group leader, the kernel stays in this session, whose CPU priority it shares
  # Each system call switches between two of the host's processes, which is faster on one CPU.
  # shellcheck disable=SC2086  # one word for each argument
  taskset --cpu-list $(($(nproc) - 1)) linux.uml mem=1G uml_dir=/dev/shm \
    ubda=/mnt/disk.img ubdb=/mnt/boot.img ubdc=/mnt/stick.img vec0:transport=tap,ifname=tap0 con=null con0=null,fd:1 $1 &
  wait $!
}

configure_chroot() {
  local kernel
  kernel=$(ls /usr/lib/uml/modules)
  ln -sfT uml/modules /usr/lib/modules
  cp -rT /mnt/sound-modules "/usr/lib/modules/$kernel/sound"
  depmod "$kernel"
  echo box >/etc/hostname
  echo '127.0.0.1 localhost box' >/etc/hosts
  mkdir -p /boot/firmware
  echo 'LABEL=BOOTFS /boot/firmware vfat defaults' >/etc/fstab
  # The first two keys are Raspberry Pi OS's. The others suit a disk with no partitions, and keep the host's SSH access.
  cat >/etc/cloud/cloud.cfg.d/99_test.cfg <<'YAML'
datasource_list: [NoCloud, None]
datasource: {NoCloud: {seedfrom: "file:///boot/firmware/"}}
growpart: {mode: "off"}
resize_rootfs: false
network: {config: disabled}
ssh_deletekeys: false
disable_root: false
YAML
  mkdir -p /etc/systemd/system/cloud-init-main.service.d
  printf '[Unit]\nRequiresMountsFor=/boot/firmware\n' >/etc/systemd/system/cloud-init-main.service.d/boot.conf
  nmcli --offline connection add type ethernet ifname vec0 ip4 10.0.2.15/24 ipv6.method disabled |
    install -m 600 /dev/stdin /etc/NetworkManager/system-connections/host.nmconnection
  printf '[Service]\nExecStart=/srv/steps.sh play_room\nRestart=always\n' >/etc/systemd/system/room.service
  printf '[Service]\nExecStart=/usr/bin/python3 -m http.server -b 127.0.0.1 -d /srv/www 8000\n[Install]\nWantedBy=multi-user.target\n' \
    >/etc/systemd/system/www.service
  systemctl enable --quiet www
  id study &>/dev/null || useradd --create-home study
  install -d -o study /srv/sftp/inbox
  printf 'Match User study\nAuthorizedKeysFile /etc/ssh/study_authorized_keys\nChrootDirectory /srv/sftp\n' \
    >/etc/ssh/sshd_config.d/study.conf
  if [[ -d /srv/old ]]; then
    touch /etc/cloud/cloud-init.disabled
    id technician &>/dev/null || useradd --create-home -K HOME_MODE=0700 technician
    echo 'technician ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/technician
    /srv/old/systemd/install.sh
    systemctl enable --quiet sottovoce-web
    sottovoce enrol Wyn /srv/woman.wav
    sottovoce process /srv/woman.wav
    cp -rT $data_directory /srv/old.data
  fi
}

test_first_boot() {
  findmnt --types tmpfs /tmp
  wait_until 3600 '[[ ! -e /boot/firmware/sottovoce.tar.gz ]]'
  [[ $(get_property install-sottovoce NRestarts) == 0 ]]
  systemctl is-active --quiet sottovoce
  for timer in sottovoce-{sync,update,software}.timer; do systemctl is-active --quiet "$timer"; done
  [[ $(timedatectl show --value --property Timezone) == Europe/London ]]
  [[ $(grep -ac 'PRIVATE KEY' /dev/ubdb || true) == 0 ]] # not even in the boot partition's free blocks
}

# The guest has no radio, so this shows only that NetworkManager reads back the roster's values.
test_wifi_profile() {
  local values
  values=$(LC_ALL=C.UTF-8 nmcli --show-secrets --escape no --get-values 802-11-wireless.ssid,802-11-wireless-security.psk \
    connection show sottovoce)
  [[ $values == 'Café; 2'$'\n''#a b\c;d=e' ]]
}

test_upgrade() {
  run_as_technician sudo /srv/checkout/systemd/install.sh
  systemctl is-active sottovoce
  [[ $(count_environments) == 1 ]]
  set_setting capture source '"hw:0,1"'
  set_setting capture channels 1
}

test_old_data() {
  local file
  cd /srv/old.data
  for file in {clips,features}/*/* results/*; do
    cmp --bytes "$(stat -c %s "$file")" "$file" "$data_directory/$file" # a table may have grown
  done
  run_as_technician sottovoce residents list | grep Wyn
}

# The memory controller is off until the next boot, so zram must stay off when systemd starts a service.
test_swap_stays_off() {
  [[ -b /dev/zram0 && $(</sys/fs/cgroup/cgroup.controllers) != *memory* ]]
  systemctl daemon-reload
  systemctl restart sottovoce
  [[ -z $(swapon --noheadings) ]]
}

# With the service stopped, so that doctor opens the microphone itself.
test_doctor() {
  systemctl stop sottovoce
  systemctl start room
  wait_until 300 '[[ -d /proc/asound/card0 ]]'
  run_as_technician sottovoce doctor | tee /run/doctor || true
  grep -q 'microphones 1 of 1 work' /run/doctor
  grep -q '^OK *swap' /run/doctor
  awk '/^FAIL/ && !/falls behind/ { exit 1 }' /run/doctor # a busy host need not keep up
  systemctl start sottovoce
}

test_late_ring() {
  systemctl stop ring 2>/dev/null || true
  systemctl restart sottovoce
  assert_status_shows 'ring is dark'
  systemd-run --quiet --unit ring /usr/bin/python3 /srv/checkout/tests/boot/everloop.py /run/everloop
  wait_until 300 is_ring_lit
}

test_enrolment() {
  rm -f /run/speech
  play_audio man man man man man man man man
  run_as_technician sottovoce enrol Alf --participant P017 --consent clips
  systemctl restart room
  rm -f /run/speech
  assert_speech_is_stored
}

test_pause() {
  run_as_technician sottovoce pause
  wait_until 300 is_microphone_closed
}

test_pause_after_reboot() {
  systemctl is-active sottovoce
  systemctl start room
  wait_until 300 'has_logged paused'
  sleep 10
  is_microphone_closed
  run_as_technician sottovoce resume
  assert_speech_is_stored
}

# After the reboot, swap is on again and the memory controller keeps the service out of it.
test_sandbox() {
  local pid cgroup=/sys/fs/cgroup/system.slice/sottovoce.service
  grep -q 'Seccomp:.2' "/proc/$(get_property sottovoce MainPID)/status"
  [[ $(<$cgroup/memory.swap.max) == 0 && $(swapon --noheadings) == *zram* ]]
  while read -r pid; do
    awk '/libavcodec/ { exit 1 }' "/proc/$pid/maps"
  done <$cgroup/cgroup.procs
}

test_watchdog() {
  local restart_count
  systemctl is-active --quiet ring ||
    systemd-run --quiet --unit ring /usr/bin/python3 /srv/checkout/tests/boot/everloop.py /run/everloop
  wait_until 300 'is_ring_lit && has_logged listening'
  restart_count=$(get_property sottovoce NRestarts)
  kill -STOP "$(get_property sottovoce MainPID)"
  wait_until 300 '! is_ring_lit'
  journalctl -q -u sottovoce -n 20 | grep 'Watchdog timeout'
  wait_until 300 "((\$(get_property sottovoce NRestarts) > $restart_count))"
  assert_speech_is_stored
  grep -q ',crashed' $data_directory/listening/*.arff
}

# The old release served the page, so the installer must have added the extra.
test_web_page() {
  local token url=http://127.0.0.1:8421 pid
  token=$(run_as_technician sottovoce annotators add "ann$RANDOM")
  wait_until 300 "curl -so /dev/null $url"
  pid=$(get_property sottovoce-web MainPID)
  [[ $(stat -c %U "/proc/$pid") == sottovoce-web && ! -e /proc/$pid/root$data_directory/results ]]
  # Outside its sandbox too, the permissions keep that user from the results and the control socket.
  setpriv --reuid sottovoce-web --regid sottovoce --clear-groups \
    sh -c "test ! -r $data_directory/results -a ! -w $data_directory/control.sock"
  local request=(curl -fsS --oauth2-bearer "$token") clip
  clip=$("${request[@]}" --json '{}' $url/next | grep -oE '[0-9]{15}' | head -1)
  "${request[@]}" -o /run/clip.flac "$url/clips/$clip.flac"
  cmp /run/clip.flac $data_directory/clips/*/"$clip.flac"
  "${request[@]}" --json "{\"clip\": $clip, \"label\": \"neutral\"}" $url/answer | grep '"saved":true'
  # Both users write to the labels' database.
  run_as_technician sottovoce forget --clip "$clip" --yes
  wait_until 300 "! ${request[*]} -o /dev/null $url/clips/$clip.flac"
  "${request[@]}" --json '{}' $url/next
}

# The daemon is killed at both of its starts with the new settings.
assert_settings_roll_back() {
  local start_count
  systemctl start --no-block sottovoce-sync
  for start_count in 1 2; do
    wait_until 300 "grep -q '\"start_count\":$start_count' $data_directory/updates/settings.json"
    kill -KILL "$(get_property sottovoce MainPID)"
  done
  wait_until 300 "assert_status_shows '\"settings_state\": \"rejected\"'"
  assert_speech_is_stored
}

assert_models_update() {
  run_timer sottovoce-update
  assert_speech_is_stored
  # That row may have been an earlier sentence's.
  wait_until 300 "grep -q '^[0-9].*,updated,' $data_directory/results/*.arff"
}

start_software_trial() {
  systemctl start --no-block sottovoce-software
  wait_until 1800 "[[ ! $prefix/venv -ef $prefix/stable ]]"
}

# The timer must restore the version $1 with no help.
assert_software_rolled_back() {
  systemctl start room
  wait_until 1800 "[[ $prefix/venv -ef $prefix/stable && \$(count_environments) == 1 ]]"
  assert_speech_is_stored
  assert_status_shows "\"version\": \"$1\""
  assert_status_shows 'was rolled back'
}

# Labelling the disk makes udev see it as the study's stick, which must be mounted and synced to with no command.
test_usb_stick() {
  set_setting sync destination '"/media/sottovoce"'
  fatlabel /dev/ubdc SOTTOVOCE
  udevadm trigger --action add /dev/ubdc
  wait_until 300 "compgen -G '/media/sottovoce/*.age' >/dev/null"
}

"$@"
