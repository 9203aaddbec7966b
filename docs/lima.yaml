# A Linux machine for lab on a Mac; mac.md has the steps. UNTRIED: written from Lima's documentation.
minimumLimaVersion: 2.0.0

base:
  - template:_images/debian-12

# The model runs on the Mac and needs most of its memory. This is for one agent at a time.
cpus: 4
memory: 6GiB
disk: 40GiB

# The only folder of the Mac's that the machine sees: lab's binary, your tasks, and the results.
mounts:
  - location: "~/lab"
    writable: true

# lab starts a containerd of its own.
containerd:
  system: false
  user: false

provision:
  - mode: system
    script: |
      #!/bin/sh
      set -eu
      if ! command -v rootlesskit >/dev/null; then
        export DEBIAN_FRONTEND=noninteractive
        apt-get update
        apt-get install -y containerd runc mmdebstrap rootlesskit uidmap dbus-user-session git
      fi
      if ! grep -q "^{{.User}}:" /etc/subuid; then
        usermod --add-subuids 524288-589823 --add-subgids 524288-589823 "{{.User}}"
      fi
