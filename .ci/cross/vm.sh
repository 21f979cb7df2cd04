#!/usr/bin/env bash
# Runs a command as root under Debian's kernel, in an emulated machine whose only network is loopback.
# The guest sees this machine's files, and its writes to them are lost when it ends.
# Usage: [VM_CPUS=1] [VM_MEMORY=1024 (MiB)] vm.sh COMMAND...
. "$(dirname "$0")/common.sh"
need_apt iproute2 kmod
root=$cache/vm
need_unpacked "$root" qemu-system-x86 qemu-system-common qemu-system-data seabios busybox-static linux-image-amd64
release=$(ls "$root/lib/modules")
[ -e "$root/lib/modules/$release/modules.dep" ] || depmod -b "$root" "$release"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/initramfs/{bin,modules,host,scratch,guest}
cp "$root/bin/busybox" "$work/initramfs/bin"
# Numbered, so that they load in order.
modprobe -d "$root" -S "$release" --show-depends -a virtio_pci 9pnet_virtio 9p overlay |
    awk '$1 == "insmod" && !seen[$2]++ { print $2, 100 + NR }' |
    while read -r module number; do cp "$module" "$work/initramfs/modules/$number.ko"; done

cat >"$work/initramfs/init" <<INIT
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod \$module; done
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro host /host
mount -t tmpfs none /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work none /guest
mount -t proc none /guest/proc
mount -t sysfs none /guest/sys
mount -t devtmpfs none /guest/dev
mount -t tmpfs none /guest/run
mkdir -p /guest/lib/modules /guest/dev/shm
mount -t tmpfs none /guest/dev/shm
ln -s /proc/self/fd /guest/dev/fd
mount --bind '/host$root/lib/modules' /guest/lib/modules
cp /job /guest/run
exec switch_root /guest /bin/bash /run/job
INIT
chmod +x "$work/initramfs/init"

# The first serial port carries the output, and the second the exit status.
cat >"$work/initramfs/job" <<JOB
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
echo localhost >/proc/sys/kernel/hostname
ip link set lo up
cd ${PWD@Q} && ${@@Q}
echo \$? >/dev/ttyS1
stty sane # waits until the output has been sent
echo b >/proc/sysrq-trigger
JOB
(cd "$work/initramfs" && find . | bin/busybox cpio -o -H newc 2>/dev/null) >"$work/initramfs.cpio"

# With `norandmaps`, QEMU translates a program once, and not again for each process.
LD_LIBRARY_PATH=$root/usr/lib/x86_64-linux-gnu:$root/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$root/usr/lib/x86_64-linux-gnu/qemu \
    $limited "$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" \
    -nodefaults -nic none -display none -no-reboot -accel tcg -cpu max -smp "${VM_CPUS:-1}" -m "${VM_MEMORY:-1024}" \
    -kernel "$root/boot/vmlinuz-$release" -initrd "$work/initramfs.cpio" \
    -append 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check norandmaps sysrq_always_enabled' \
    -virtfs local,mount_tag=host,path=/,security_model=none,multidevs=remap,readonly=on \
    -serial stdio -serial "file:$work/status" </dev/null
status=$(tr -dc 0-9 <"$work/status")
exit "${status:?the guest ended before the command did}"
