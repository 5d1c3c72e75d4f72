# Sourced by `run` and `test`. `prepare EXTRAS` makes .venv on first use, and brings it up to date
# whenever pyproject.toml has changed. Set PYTHON to choose the interpreter.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
test_extras=dev,avalanche,optuna,parquet,ray,slurm,timm

find_python() {
    local candidate
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
        if "$candidate" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "error: cl_bench needs Python 3.11, 3.12 or 3.13. Install one, or set PYTHON to its path." >&2
    return 1
}

prepare() {
    local extras=${1:-} python
    local stamp=$venv/installed${extras:+-$extras}.toml
    cmp -s "$root/pyproject.toml" "$stamp" && return
    if [ ! -x "$venv/bin/pip" ]; then
        python=$(find_python)
        "$python" -m venv "$venv"
    fi
    echo "Installing cl_bench into $venv. The first time takes a few minutes." >&2
    "$venv/bin/python" -m pip install --quiet --editable "$root${extras:+[$extras]}" >&2
    cp "$root/pyproject.toml" "$stamp"
}
