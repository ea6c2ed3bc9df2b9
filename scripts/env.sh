# Sourced by the other scripts. Moves to the repository's root, and defines `install`.
set -eu
cd "$(dirname "$0")/.."
venv=${FASTCVX_VENV:-.venv}

# install [EXTRA...]: activate a virtual environment that holds this checkout and these extras.
install() {
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
    PATH="$(cd "$venv/bin" && pwd):$PATH"
    export PIP_DISABLE_PIP_VERSION_CHECK=1
    if [ ! -e "$venv/built" ] || [ -n "$(find csrc setup.py pyproject.toml -newer "$venv/built")" ]
    then
        echo "Installing fastcvx into $venv and compiling its kernels" >&2
        pip install --quiet --editable .
        touch "$venv/built"
    fi
    [ $# = 0 ] || install_extras "$venv" "$@"
}

# install_extras VENV EXTRA...: asking pip for ".[extra]" would compile the kernels again.
install_extras() {
    "$1/bin/python" -c '
import sys, tomllib
extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]
print(*(line for name in sys.argv[2:] for line in extras[name]), sep="\n")
' "$@" > "$1/extras.txt"
    "$1/bin/pip" install --quiet --requirement "$1/extras.txt"
}

# copy_tree FOLDER: copy the files that git tracks or would track, and nothing built.
copy_tree() {
    mkdir -p "$1"
    git ls-files --cached --others --exclude-standard | tar -cf - -T - | tar -xf - -C "$1"
}
