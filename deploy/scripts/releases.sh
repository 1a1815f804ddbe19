# Prints each release as "release PATH", "live yes" if it is, and its release.txt. Arguments: FOLDER [NAME].
for release in "$1"/${2:-*}/releases/*; do
  model=${release%/releases/*}
  [ -e "$model/.edgesdk" ] && [ -d "$release" ] || continue
  printf 'release %s\n' "$release"
  [ "$(readlink "$model/current")" = "releases/${release##*/}" ] && echo "live yes"
  cat "$release/release.txt" 2>/dev/null
  echo
done
exit 0
