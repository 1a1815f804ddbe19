# Prints facts about the board, each as a key and a value. It leaves nothing behind. Argument: FOLDER.
echo "arch $(uname -m)"
echo "system $(uname -sr)"
# The fifth byte of an ELF file is 1 for 32 bits.
echo "elf $(dd if=/bin/sh bs=1 skip=4 count=1 2>/dev/null | tr '\1' 1)"
echo "cores $(grep -c ^processor /proc/cpuinfo)"
sed -n 's/^Features.*:/features/p; s/^flags.*:/features/p; s/^CPU part.*:/part/p' /proc/cpuinfo | sort -u
sed -n 's/^Mem\([A-Za-z]*\): */\1 /p' /proc/meminfo
echo "machine $(tr -d '\0' 2>/dev/null </proc/device-tree/model)"
folder=$1
while [ ! -e "$folder" ]; do folder=$(dirname "$folder"); done
echo "disk $(df -Pk "$folder" | tail -n 1)"
trial=$folder/.edgesdk-trial-$$
if ! why=$(touch "$trial" 2>&1); then
  echo "unwritable ${why##*: }"
elif ! { chmod +x "$trial" && "$trial"; } 2>/dev/null; then
  echo "noexec yes"
fi
rm -f "$trial" 2>/dev/null
exit 0
