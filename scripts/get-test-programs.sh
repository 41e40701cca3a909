#!/bin/sh
# Puts the programs that the tests and the linters need in .tools/NAME/bin. It touches no system package and starts nothing.
# A program that cannot be had is not asked for again, and its tests skip. With CI=true that is an error.
set -eu
cd "$(dirname "$0")/.."
tools="$PWD/.tools"
mkdir -p "$tools"

from_conda() {
    for conda in micromamba mamba conda; do
        if command -v "$conda" >/dev/null; then
            "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2" >/dev/null && return
            rm -rf "$1"
        fi
    done
    return 1
}

# Packages are unpacked, because installing them would start services. With its own package lists, apt needs no root.
from_debian() (
    command -v apt-get >/dev/null || return 1
    work="$(mktemp -d)"
    trap 'rm -rf "$work"' EXIT
    cd "$work" && mkdir -p lists/partial cache/archives/partial || return 1
    apt="apt-get -qq -o Dir::State::Lists=$work/lists -o Dir::Cache=$work/cache -o APT::Sandbox::User=$(id -un)"
    $apt update 2>/dev/null && "unpack_$1" "$2"
)

unpack_prometheus() {
    $apt download prometheus || return 1
    $apt download promtool 2>/dev/null || true # A package of its own since Debian 13.
    for package in *.deb; do dpkg -x "$package" root || return 1; done
    mkdir -p "$1/bin" && mv root/usr/bin/promtool root/usr/bin/prometheus "$1/bin"
}

# With whichever of its libraries this machine lacks, and a font.
unpack_chromium() {
    wanted="$($apt --simulate --no-install-recommends install chromium | awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }')"
    # shellcheck disable=SC2086
    $apt download $wanted chromium chromium-common fonts-inter && mkdir -p "$1/bin" || return 1
    for package in *.deb; do dpkg -x "$package" "$1" || return 1; done
    cat >"$1/fonts.conf" <<'END'
<fontconfig>
  <dir prefix="relative">usr/share/fonts</dir><cachedir prefix="xdg">fontconfig</cachedir>
  <include ignore_missing="yes">/etc/fonts/fonts.conf</include>
</fontconfig>
END
    cat >"$1/bin/chromium" <<'END'
#!/bin/sh
root="$(cd "$(dirname "$0")/.." && pwd)" system="$(uname -m)-linux-gnu"
export LD_LIBRARY_PATH="$root/usr/lib/$system:$root/usr/lib/$system/pulseaudio:$root/lib/$system"
export FONTCONFIG_FILE="$root/fonts.conf"
exec "$root/usr/lib/chromium/chromium" "$@"
END
    chmod +x "$1/bin/chromium" && "$1/bin/chromium" --version >/dev/null
}

# Root's tests run PostgreSQL as nobody, who cannot enter a clone under /root. A build cannot be moved once installed.
from_conda_for_nobody() {
    outside="$(mktemp -d /tmp/toolpool-postgresql.XXXXXX)" && chmod 755 "$outside" &&
        from_conda "$outside/env" "$2" && ln -s "$outside/env" "$1"
}

get() {
    name="$1" program="$2" package="$3" folder="$tools/$1"
    [ ! -x "$folder/bin/$program" ] || return 0
    [ "${CI:-}" = true ] || [ ! -e "$folder.missing" ] || return 0
    echo "Putting $name in .tools/$name for the tests."
    rm -rf "$folder" "$folder.missing"
    case "$name" in prometheus | chromium) if from_debian "$name" "$folder"; then return 0; fi ;; esac
    rm -rf "$folder"
    fetch=from_conda
    if [ "$name" = postgresql ] && [ "$(id -u)" = 0 ] && ! setpriv --reuid nobody test -x "$tools"; then
        fetch=from_conda_for_nobody
    fi
    if [ -n "$package" ] && "$fetch" "$folder" "$package"; then return 0; fi
    cure="micromamba, mamba or conda, and a build for this platform"
    [ -n "$package" ] || cure="Debian's apt. Elsewhere, put $program on PATH"
    echo "Could not get $name: it needs $cure." >&2
    [ "${CI:-}" != true ] || exit 1
    echo "Its tests will skip. To try again, delete .tools/$name.missing." >&2
    touch "$folder.missing"
}

get selene selene 'selene=0.29'
[ "${1:-}" != lint ] || exit 0
get prometheus prometheus prometheus
command -v chromium >/dev/null || get chromium chromium ''
# It needs an older jsonschema-rs than toolpool is tested with, so it has an environment of its own.
[ -x "$tools/schemathesis/bin/schemathesis" ] || {
    uv venv --quiet --allow-existing --python "$(command -v python3)" "$tools/schemathesis"
    uv pip install --quiet --python "$tools/schemathesis/bin/python" schemathesis==4.32.5
}
get redis-7.0 redis-server 'redis-server=7.0'
get valkey valkey-server 'valkey-server>=9'
get postgresql postgres 'postgresql>=14'
get minio minio minio-server
get docker-compose docker-compose 'docker-compose>=2'
