#!/bin/bash
# Installed as /usr/local/bin/sottovoce. Runs a command as the service's user and, like the service, with swap forbidden.
set -eu
[[ $EUID == 0 || $(id -un) == sottovoce ]] || exec sudo "$0" "$@"
executable=/opt/sottovoce/venv/bin/sottovoce
[[ $EUID == 0 ]] || exec $executable "$@"
as_service_user=(setpriv --reuid sottovoce --regid sottovoce --init-groups env HOME=/var/lib/sottovoce USER=sottovoce)

# A technician's home directory has mode 0700, so it cannot be the service user's working directory.
if ! "${as_service_user[@]}" test -x "$PWD"; then
  for argument in "${@:2}"; do
    if [[ $argument != /* && -e $argument && $argument == *[./]* ]]; then
      echo "error: $argument: the user sottovoce cannot read files in $PWD; copy it to /tmp" >&2
      exit 1
    fi
  done
  cd /
fi
without_swap=()
[[ ! -d /run/systemd/system ]] || without_swap=(systemd-run --quiet --scope --collect --property MemorySwapMax=0)
exec "${without_swap[@]}" "${as_service_user[@]}" $executable "$@"
