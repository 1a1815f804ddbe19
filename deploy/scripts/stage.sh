# Owns an upload's folder for as long as its connection lasts. Arguments: FOLDER NAME TOKEN, then install.sh's.
# It reads checksums up to an empty line, reuses the files that the board has, and says which it needs.
# A further line starts the install; the end of the input gives it up.
folder=$1 model=$1/$2 token=$3
shift 3
umask 022
boot=$(cat /proc/sys/kernel/random/boot_id)
# What a power cut, an earlier try or a lost link left behind.
for old in "$folder"/.staging/*; do
  case ${old##*/} in
    *.$token.*) ;;
    "$boot".*) [ -n "$(find "$old" -prune -mmin +60 2>/dev/null)" ] || continue ;;
  esac
  rm -rf "$old"
done
stage=$folder/.staging/$boot.$token.$$
# Renamed first, since an upload that is just starting could add a file behind rm.
trap 'mv "$stage" "$stage.gone" 2>&-; rm -rf "$stage" "$stage.gone"' EXIT
trap 'exit 3' HUP TERM PIPE
mkdir -p "$stage" && cd "$stage" || exit 3
while read -r sum crc file && [ -n "$file" ]; do
  echo "$sum $crc $file" >>checksums.txt || exit 3
  for old in "$model"/releases/*; do
    grep -qs "^$sum" "$old/checksums.txt" && [ "$(sha256sum 2>&- <"$old/$file")" = "$sum  -" ] &&
      { ln "$old/$file" . 2>&- || cp "$old/$file" .; } && continue 2
  done
  echo "needs $file"
done
echo "disk $(df -Pk . | tail -n 1)"
printf 'stage %s\n' "$PWD"
echo
read -r _ && sh ./install.sh --folder "$folder" "$@"
