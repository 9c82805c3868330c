# shellcheck shell=bash disable=SC2154
# Sourced by setup.sh. Both servers accept `--user=root`, so they stay in the cache whoever runs the script.

MAIN_MYSQL=8.4

# need_mysql [VERSION]: installs that server and its client into $cache/mysql/VERSION.
# shellcheck disable=SC2120
need_mysql() {
    local version=${1:-$MAIN_MYSQL} folder
    folder=$cache/mysql/$version
    [[ -e $folder/complete ]] && return
    from_conda "$folder" "mysql=$version" || die "MySQL $version is missing; install micromamba"
    touch "$folder/complete"
}

# Installs the system's MariaDB into $cache/mysql/mariadb: its files in `unpacked`, and launchers in `bin`.
need_mariadb() {
    local folder=$cache/mysql/mariadb
    [[ -e $folder/complete ]] && return
    from_debian "$folder" usr/bin mariadb-server-core mariadb-server mariadb-client-core ||
        die "MariaDB is missing; it is unpacked from the packages of Debian or Ubuntu"
    sed 's|/usr/bin/mariadb |/usr/sbin/mariadbd |' "$folder/bin/mariadb" >"$folder/bin/mariadbd"
    chmod +x "$folder/bin/mariadbd"
    touch "$folder/complete"
}

# Installs the system's Percona Toolkit into $cache/percona-toolkit, with the Perl modules that it needs.
need_percona_toolkit() {
    local folder=$cache/percona-toolkit
    [[ -e $folder/complete ]] && return
    from_debian "$folder" usr/bin percona-toolkit libdbi-perl libdbd-mysql-perl ||
        die "Percona Toolkit is missing; it is unpacked from the packages of Debian or Ubuntu"
    local modules=("$folder"/unpacked/usr/lib/*/perl5/*) plugins=("$folder"/unpacked/usr/lib/*/libmariadb3/plugin)
    local settings="PERL5LIB='${modules[0]}'"
    [[ ! -d ${plugins[0]} ]] || settings+=" MARIADB_PLUGIN_DIR='${plugins[0]}'"
    sed -i "s|^LD_LIBRARY_PATH=|$settings &|" "$folder"/bin/*
    touch "$folder/complete"
}
