#!/bin/bash
# Installs a box from the files that `sottovoce lab provision` wrote. cloud-init has already put the settings and keys
# into /etc/sottovoce. Every step is idempotent, so a failure or a power cut is followed by another attempt.
set -euo pipefail
boot=/boot/firmware etc=/etc/sottovoce

# Any computer can read the boot partition, so the keys and the Wi-Fi password are removed first.
# Without user-data, cloud-init would take the next boot for a new machine's first.
touch /etc/cloud/cloud-init.disabled
sync
for secret_file in "$boot"/{user-data,device.key,ssh.key}; do
  [[ ! -f $secret_file ]] || shred --iterations=1 --remove "$secret_file"
done
sync

[[ -f $boot/sottovoce.tar.gz ]] || { echo "error: $boot/sottovoce.tar.gz is missing; copy it to the card" >&2; exit 1; }
[[ ! -f $boot/config.toml ]] || install -m 640 $boot/config.toml $etc/config.toml # it may have been edited
source_directory=/var/tmp/sottovoce-source
rm -rf $source_directory
mkdir -m 700 $source_directory
tar --extract --touch --file $boot/sottovoce.tar.gz --directory $source_directory
dpkg --configure --pending # after a power cut during apt-get
$source_directory/systemd/install.sh

chown sottovoce $etc/{device,ssh}.key
units=(sottovoce-sync.timer)
! grep -q '^url = "[^"]' $etc/config.toml || units+=(sottovoce-update.timer)
! grep -q '^drop_folder = "[^"]' $etc/config.toml || units+=(sottovoce-drop.service)
! grep -q '^software_root = "[^"]' $etc/config.toml || units+=(sottovoce-software.timer)
systemctl enable --quiet --now "${units[@]}"

systemctl disable --quiet install-sottovoce.service
sync
rm -rf $source_directory $boot/{sottovoce.tar.gz,config.toml}
