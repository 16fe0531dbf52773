# shellcheck shell=bash
# An MIT Kerberos KDC for the realm $KRB5_REALM. A JVM needs -Djava.security.krb5.conf=$KRB5_CONFIG.

kdc_install() { debian_packages krb5-admin-server krb5-kdc krb5-user; }

kdc_start() {
  local dir=$1 port=$2
  export KRB5_REALM=FLUMIX.TEST KRB5_CONFIG=$dir/krb5.conf KRB5_KDC_PROFILE=$dir/kdc.conf
  export KRB5CCNAME=FILE:$dir/tickets KRB5RCACHEDIR=$dir
  # A ticket is accepted for `clockskew` seconds after it expires, and tests wait for that.
  cat > "$KRB5_CONFIG" << END
[libdefaults]
  default_realm = $KRB5_REALM
  clockskew = 10
  dns_canonicalize_hostname = false
  dns_lookup_kdc = false
  dns_lookup_realm = false
  qualify_shortname = ""
  rdns = false
  udp_preference_limit = 1
[realms]
  $KRB5_REALM = {
    kdc = 127.0.0.1:$port
  }
END
  cat > "$KRB5_KDC_PROFILE" << END
[realms]
  $KRB5_REALM = {
    database_name = $dir/principals
    key_stash_file = $dir/stash
    kdc_listen = 127.0.0.1:$port
    kdc_tcp_listen = 127.0.0.1:$port
  }
[logging]
  default = FILE:$SERVERS_DIR/kdc.log
END
  /usr/sbin/kdb5_util create -s -P master > /dev/null
  kdc_add "$dir/probe.keytab" probe
  spawn kdc /usr/sbin/krb5kdc -n
}

kdc_ready() { kinit -c MEMORY: -kt "$SERVERS_DIR/kdc/probe.keytab" probe; }

# kdc_add KEYTAB PRINCIPAL [OPTIONS]
# Makes a principal, and adds its keys to a keytab. The options are `addprinc`'s: `-maxlife 1m`.
kdc_add() {
  /usr/sbin/kadmin.local addprinc -randkey "${@:3}" "$2"
  /usr/sbin/kadmin.local ktadd -q -norandkey -k "$1" "$2" > /dev/null
}
