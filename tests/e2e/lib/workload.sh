# shellcheck shell=bash
# The workload, a busybox that runs ./writer, and assertions on what it reads.
# Each suite supplies `in_workload NAME COMMAND...`, and `acknowledged_on N` for the workloads of a machine.

make_workload_tree() {
  local applet
  mkdir -p "$1/bin"
  cp /bin/busybox "$E2E/lib/writer" "$1/bin/"
  for applet in $(/bin/busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$1/bin/$applet"
  done
}

# Prints "IDENTITY COUNT RUN": which data the workload has, how many writes it knows to be on disk, and which
# of its runs made the last.
acknowledged() { in_workload "$1" cat /tmp/acknowledged; }

is_writing() { acknowledged "$1" | grep -xE '[0-9a-f]{32} [0-9]+ [0-9a-f]{8}'; }

# Waits until the workload writes, and prints a checkpoint to give to has_data.
checkpoint() { eventually is_writing "$1" && tail -n 1 <<<"$EVENTUAL_OUTPUT"; }

# last_checkpoint N CHECKPOINT: prints the checkpoint of that workload's last write on machine N, which is off.
last_checkpoint() { acknowledged_on "$1" | grep "^${2%% *} " | sort -k 2n | tail -n 1; }

acknowledged_count() { acknowledged "$1" | cut -d ' ' -f 2; }

# has_data NAME CHECKPOINT: the workload reads every write up to the checkpoint, and has added more.
has_data() {
  local identity count run
  read -r identity count run <<<"$2"
  prints "$identity" in_workload "$1" cat /data/identity &&
    prints "$run" in_workload "$1" sed -n "${count}s/.* //p" /data/journal &&
    exceeds "$count" in_workload "$1" writer verify &&
    exceeds "$count" acknowledged_count "$1"
}

# Writes random bytes and prints their checksum.
write_blob() {
  in_workload "$1" dd if=/dev/urandom of=/data/blob bs=1M count=4 conv=fsync status=none && blob_checksum "$1"
}

blob_checksum() { in_workload "$1" sha256sum /data/blob; }

# Prints the size in MiB of the workload's filesystem.
filesystem_size() { in_workload "$1" df -Pm /data | awk 'NR == 2 { print $2 }'; }

# Allocates without writing, which spares the host's disk.
allocate() { in_workload "$1" fallocate -l "$3" "/data/$2"; }

# Leaves the writer no room at all.
fill_disk() {
  local free
  free=$(in_workload "$1" df -Pm /data | awk 'NR == 2 { print $4 }')
  allocate "$1" filler "$((free - 16))M"
  mentions 'No space left' in_workload "$1" dd if=/dev/zero of=/data/rest bs=64k count=4096 conv=fsync
}
