# shellcheck shell=bash
# HDFS with Kerberos, and with privacy for RPC and for data transfer: the processes secure_namenode,
# secure_datanode1, secure_datanode2 and kms, configured in $SECURE_HDFS_CONF_DIR. Anyone may write
# in /open, and in the encryption zone /zone. The user `flume` may act as `alice`.

secure_hdfs_needs() { echo kdc; }
secure_hdfs_install() { hdfs_install; }

secure_hdfs_start() {
  local dir=$1 port=$2 number java
  local keytab=$dir/hdfs.keytab principal=hdfs/localhost@$KRB5_REALM
  export SECURE_HDFS_CONF_DIR=$dir/conf SECURE_HDFS_PORT=$port
  kdc_add "$keytab" hdfs/localhost
  kdc_add "$keytab" HTTP/localhost
  hadoop_configure "$dir" "fs.defaultFS=hdfs://localhost:$port" dfs.replication=2 \
    "dfs.namenode.http-address=127.0.0.1:$((port + 1))" \
    hadoop.security.authentication=kerberos hadoop.rpc.protection=privacy \
    dfs.data.transfer.protection=privacy dfs.encrypt.data.transfer.cipher.suites=AES/CTR/NoPadding \
    dfs.block.access.token.enable=true ignore.secure.ports.for.testing=true \
    dfs.{namenode,datanode,web.authentication}".kerberos.principal=$principal" \
    dfs.{namenode,datanode}".keytab.file=$keytab" \
    hadoop.proxyuser.flume.{users=alice,hosts=127.0.0.1} \
    "hadoop.security.key.provider.path=kms://http@localhost:$((port + 2))/kms" \
    hadoop.kms.http.{host=127.0.0.1,port=$((port + 2))} hadoop.kms.authentication.type=kerberos \
    hadoop.kms.authentication.kerberos.{principal=HTTP/localhost,"keytab=$keytab"} \
    "hadoop.kms.key.provider.uri=jceks://file@$dir/keys.jceks" \
    default.key.acl.{MANAGEMENT,GENERATE_EEK,DECRYPT_EEK,READ}'=*' "hadoop.http.temp.dir=$dir/http"
  cp "$dir"/conf/{core-site,kms-site}.xml
  cp "$dir"/conf/{core-site,kms-acls}.xml
  cp "$dir"/conf/{,kms-}log4j.properties
  hadoop_java "$dir"
  spawn kms "${java[@]}" "-Dkms.config.dir=$dir/conf" "-Dkms.log.dir=$dir" \
    "-Dlog4j.configuration=file:$dir/conf/log4j.properties" \
    org.apache.hadoop.crypto.key.kms.server.KMSWebServer
  hadoop_format "-Dhadoop.tmp.dir=$dir/namenode"
  spawn secure_namenode "${java[@]}" org.apache.hadoop.hdfs.server.namenode.NameNode \
    "-Dhadoop.tmp.dir=$dir/namenode"
  for number in 1 2; do hadoop_datanode "secure_datanode$number" "$dir" $((port + 10 * number)); done
}

secure_hdfs_has_datanodes() { hadoop_has_datanodes $((SECURE_HDFS_PORT + 1)) 2; }

secure_hdfs_ready() {
  secure_hdfs_has_datanodes || return
  curl -s --noproxy '*' -m 10 "http://127.0.0.1:$((SECURE_HDFS_PORT + 2))/kms" || return
  secure_hadoop crypto.key.KeyShell create zone
  secure_hadoop fs.FsShell -Dfs.permissions.umask-mode=000 -mkdir -p /open /zone &&
    secure_hadoop hdfs.tools.CryptoAdmin -createZone -keyName zone -path /zone
}

# secure_hadoop CLASS ARGS...
# Runs one of Hadoop's tools as the superuser.
secure_hadoop() {
  local dir=$SERVERS_DIR/secure_hdfs java
  local -x KRB5CCNAME=$dir/tickets-$BASHPID
  kinit -kt "$dir/hdfs.keytab" hdfs/localhost
  hadoop_java "$dir"
  "${java[@]}" "org.apache.hadoop.$1" "${@:2}"
}
