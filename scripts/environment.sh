# shellcheck shell=bash
# Sourced with the name of an extra: makes .venv, installs the project into it, and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)
stamp="$root/.venv/installed-$1"

if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
  echo "Installing pytest-llmsafety[$1] into .venv ..." >&2
  "${PYTHON:-python3}" -m venv "$root/.venv"
  "$root/.venv/bin/python" -m pip install --quiet --constraint "$root/constraints.txt" \
    --editable "${root}[$1]"
  echo "$wanted" >"$stamp"
fi
export PATH="$root/.venv/bin:$PATH"
