#!/bin/bash
# The machine's first process.
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
mkdir -p /dev/shm
for folder in /run /dev/shm; do mount -t tmpfs tmpfs $folder; done
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
modprobe -a virtio_net overlay bridge veth
# The second CPU is brought up late, since QEMU 7.2 can crash while two are booting.
echo 1 >/sys/devices/system/cpu/cpu1/online
hostname machine
echo 1 >/proc/sys/net/ipv4/ip_forward
ip -batch /etc/network.batch

containerd &>/var/log/containerd.log &
until ctr version &>/dev/null; do sleep 1; done
for archive in /*.tar; do ctr --namespace k8s.io images import "$archive"; done
busybox nc -ll -p 2323 -e /bin/bash &

# As under systemd, a kubelet that ends is started again.
while true; do
  kubelet --config /etc/kubelet.json --kubeconfig /etc/kubeconfig --node-ip 192.0.2.10 &>>/var/log/kubelet.log
  sleep 1
done
