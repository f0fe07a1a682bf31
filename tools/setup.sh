#!/bin/sh
# Installs what a Make target needs: Debian's or Ubuntu's packages, and Python's into .venv.
# On other systems it lists what is missing. It creates and starts no server.
#
# Usage: tools/setup.sh demo|sql|test|bench
set -eu
cd "$(dirname "$0")/.."
target=$1
pg_config=${PG_CONFIG:-pg_config}
python=${PYTHON:-python3}

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }
has_server() { [ -x "$("$pg_config" --bindir 2>/dev/null)/initdb" ] && [ -f "$("$pg_config" --pgxs)" ]; }
has_extension() { [ -f "$("$pg_config" --sharedir 2>/dev/null)/extension/$1.control" ]; }
has_python() { "$python" -c 'import ensurepip, venv' 2>/dev/null; }
has_prometheus() { has prometheus && has promtool; }
has_chromium() { has chromium || has chromium-browser || has google-chrome; }

# need PACKAGE DESCRIPTION CHECK...; in PACKAGE, NN stands for PostgreSQL's major version.
need() {
    package=$1 description=$2
    shift 2
    "$@" && return
    packages="$packages $package"
    missing="$missing
  $description"
}

find_missing() {
    packages='' missing=''
    need postgresql-NN "PostgreSQL 15 or newer: the server, with PGXS and pg_config (on PATH or in PG_CONFIG)" has_server
    need python3-venv "Python 3.10 or newer, with venv (python3 on PATH, or in PYTHON)" has_python
    need tzdata "the time zone database, in /usr/share/zoneinfo" test -d /usr/share/zoneinfo
    [ "$target" != demo ] || return 0
    need postgresql-NN-cron "the extension pg_cron" has_extension pg_cron
    [ "$target" != bench ] || return 0
    need postgresql-NN-pgtap "the extension pgTAP" has_extension pgtap
    need postgresql-NN-plpgsql-check "the extension plpgsql_check" has_extension plpgsql_check
    need libtap-parser-sourcehandler-pgtap-perl pg_prove has pg_prove
    need pgbouncer PgBouncer has pgbouncer
    [ "$target" = test ] || return 0
    need git git has git
    need curl curl has curl
    need systemd systemd-analyze has systemd-analyze
    need chromium Chromium has_chromium
    need prometheus "Prometheus, with promtool" has_prometheus
    need nginx nginx has nginx
    need openssl openssl has openssl
}

installed_major() { "$pg_config" --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/'; }
newest_major() { apt-cache pkgnames postgresql- | sed -n 's/^postgresql-\([0-9][0-9]\)$/\1/p' | sort -n | tail -n 1; }

require_supported() {
    [ "${1:-0}" -ge 15 ] || fail "pg_recurring needs PostgreSQL 15 or newer, and this system offers ${1:-none}." \
        "Install a newer one (https://www.postgresql.org/download/), and set PG_CONFIG if need be."
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get install -qq --yes --no-install-recommends --no-upgrade --no-remove -o Dpkg::Use-Pty=0 "$@" >/dev/null
}

# Puts a file in place until this script ends, unless the machine has one of its own.
lend_file() {
    [ ! -e "$1" ] || return 0
    lent="$lent $1"
    printf '%s\n' "$3" | as_root install -D -m "$2" /dev/stdin "$1"
}

install_packages() {
    has apt-get || fail "Install these, then try again:$missing"
    [ "$(id -u)" = 0 ] || has sudo || fail "Without root or sudo, these cannot be installed:$missing"
    echo "Missing:$missing"
    as_root apt-get update -qq
    if has_server; then major=$(installed_major); else major=$(newest_major); fi
    require_supported "$major"
    packages=$(echo "$packages" | sed "s/NN/$major/g")
    if grep -qs '^ID=ubuntu' /etc/os-release; then
        packages=$(echo "$packages" | sed 's/chromium/chromium-browser/')
    fi
    # Newer releases have promtool as a package of its own.
    if apt-cache pkgnames promtool | grep -qx promtool; then
        packages=$(echo "$packages" | sed 's/prometheus/prometheus promtool/')
    fi
    echo "Installing with apt-get:$packages"

    # Left to themselves, the packages would create a cluster "main", and start it, PgBouncer, Prometheus and nginx.
    lent=''
    trap 'as_root rm -f $lent' EXIT
    trap 'exit 130' INT TERM HUP
    lend_file /etc/postgresql-common/createcluster.d/pg_recurring.conf 644 'create_main_cluster = false'
    lend_file /usr/sbin/policy-rc.d 755 '#!/bin/sh
exit 101'
    apt_install $packages
    as_root rm -f $lent
    trap - EXIT
    for service in pgbouncer prometheus nginx; do
        case "$packages " in *" $service "*) as_root update-rc.d $service disable ;; esac
    done
}

install_python_packages() {
    case $target in
        demo) extras='' ;;
        bench) extras='[dev,bench]' ;;
        *) extras='[dev,web]' ;;
    esac
    stamp=".venv/installed$extras"
    wanted=$(pwd; cksum pyproject.toml pg_recurring.control)
    if [ -x .venv/bin/python ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then return; fi
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "pg_recurring needs Python 3.10 or newer, not $("$python" --version). Set PYTHON to one."
    echo "Installing into .venv with pip: this checkout$extras and its dependencies"
    [ -x .venv/bin/python ] || "$python" -m venv --clear .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$extras"
    echo "$wanted" >"$stamp"
}

find_missing
if [ -n "$packages" ]; then
    install_packages
    find_missing
    [ -z "$packages" ] || fail "Still missing:$missing"
fi
require_supported "$(installed_major)"
install_python_packages
