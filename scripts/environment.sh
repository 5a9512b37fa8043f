# Sourced by the other scripts: makes the project's virtual environment and puts it on PATH.
# `use_environment EXTRAS` installs again only when pyproject.toml has changed.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${STREAM_CLUSTER_VENV:-$root/.venv}

# uv installs no bytecode. If Python may not write any, every command starts three times as slowly.
unset PYTHONDONTWRITEBYTECODE

find_python() {
  local candidate
  for candidate in ${PYTHON:-} python3 python3.13 python3.12 python3.11 python; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "Python 3.11 or newer is needed. Install it, or set PYTHON to its path." >&2
  return 1
}

use_environment() {
  local extras=${1:-} python
  local installed=$venv/.installed-$extras.toml
  if [ ! -x "$venv/bin/pip" ]; then
    python=$(find_python)
    "$python" -m venv "$venv"
  fi
  if ! cmp -s "$root/pyproject.toml" "$installed"; then
    echo "Installing stream-cluster${extras:+[$extras]} into $venv" >&2
    local project=$root${extras:+[$extras]}
    if command -v uv >/dev/null; then
      uv pip install --quiet --python "$venv/bin/python" --editable "$project"
    else
      "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$project"
    fi
    cp "$root/pyproject.toml" "$installed"
  fi
  export PATH=$venv/bin:$PATH
}
