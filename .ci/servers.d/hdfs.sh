# shellcheck shell=bash
# HDFS with simple authentication: the name service `service` of $HDFS_CONF_DIR, which has the
# processes namenode1, namenode2 and datanode1 to datanode3. $HDFS_URL is namenode1, which is active.

hdfs_install() {
  debian_packages curl
  # Left to itself, Maven picks a jackson-core that is too old for Hadoop's jackson-databind.
  maven_jars "${cache:?}/hadoop-3.4.1" org.apache.hadoop:hadoop-{common,hdfs,hdfs-client,kms}:3.4.1 \
    com.fasterxml.jackson.core:jackson-core:2.12.7 org.lz4:lz4-java:1.7.1
}

hdfs_start() {
  local dir=$1 port=$2 number java
  export HDFS_URL=hdfs://127.0.0.1:$port HDFS_CONF_DIR=$dir/conf
  hadoop_configure "$dir" fs.defaultFS=hdfs://service dfs.nameservices=service \
    dfs.ha.namenodes.service=namenode1,namenode2 "dfs.namenode.shared.edits.dir=file://$dir/edits" \
    "dfs.namenode.rpc-address.service.namenode1=127.0.0.1:$port" \
    "dfs.namenode.rpc-address.service.namenode2=127.0.0.1:$((port + 1))" \
    "dfs.namenode.http-address.service.namenode1=127.0.0.1:$((port + 2))" \
    "dfs.namenode.http-address.service.namenode2=127.0.0.1:$((port + 3))" \
    dfs.client.failover.proxy.provider.service=org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider \
    ha.failover-controller.cli-check.rpc-timeout.ms=5000
  hadoop_java "$dir"
  hadoop_format -Ddfs.ha.namenode.id=namenode1 "-Dhadoop.tmp.dir=$dir/namenode1"
  cp -r "$dir"/namenode{1,2}
  for number in 1 2; do
    spawn "namenode$number" "${java[@]}" org.apache.hadoop.hdfs.server.namenode.NameNode \
      "-Ddfs.ha.namenode.id=namenode$number" "-Dhadoop.tmp.dir=$dir/namenode$number"
  done
  for number in 1 2 3; do hadoop_datanode "datanode$number" "$dir" $((port + 10 * number)); done
}

hdfs_ready() { hdfs_has_datanodes namenode1 && hdfs_activate namenode1; }

# hdfs_has_datanodes NAMENODE
hdfs_has_datanodes() { hadoop_has_datanodes $((${HDFS_URL##*:} + 1 + ${1#namenode})) 3; }

# hdfs_activate NAMENODE
# The other NameNode must be a standby, silent or dead.
hdfs_activate() {
  local java
  hadoop_java "$SERVERS_DIR/hdfs"
  "${java[@]}" org.apache.hadoop.hdfs.tools.DFSHAAdmin -transitionToActive --forceactive "$1"
}

# Hadoop's own `hadoop fs`.
hadoop_fs() {
  local java
  hadoop_java "$SERVERS_DIR/hdfs"
  "${java[@]}" org.apache.hadoop.fs.FsShell "$@"
}

# hadoop_configure DIR NAME=VALUE...
hadoop_configure() {
  local conf=$1/conf setting
  # The servers insist on folders for their web pages, which their jars lack.
  mkdir -p "$conf"/webapps/{datanode,hdfs,static}
  # A recovery of a file that was given to a dead DataNode is tried again after 30 heartbeats.
  {
    echo '<configuration>'
    for setting in "${@:2}" dfs.blocksize=4m dfs.datanode.hostname=localhost dfs.heartbeat.interval=1 \
      dfs.namenode.safemode.extension=0 dfs.namenode.redundancy.considerLoad=false; do
      echo "<property><name>${setting%%=*}</name><value>${setting#*=}</value></property>"
    done
    echo '</configuration>'
  } > "$conf/core-site.xml"
  cp "$conf"/{core,hdfs}-site.xml
  printf '%s\n' log4j.rootLogger=WARN,log log4j.appender.log=org.apache.log4j.ConsoleAppender \
    log4j.appender.log.target=System.err log4j.appender.log.layout=org.apache.log4j.SimpleLayout \
    > "$conf/log4j.properties"
}

# hadoop_java DIR
# Sets `java` to the command that runs a class of Hadoop, for the cluster in DIR.
hadoop_java() {
  java=(java -Xmx256m "${small_jvm[@]:?}" -Djava.net.preferIPv4Stack=true
    "-Djava.security.krb5.conf=${KRB5_CONFIG:-}" --add-opens java.base/java.lang=ALL-UNNAMED
    -cp "$1/conf:$cache/hadoop-3.4.1/*")
}

# hadoop_format OPTION...
hadoop_format() {
  local log=$SERVERS_DIR/format.log
  "${java[@]}" org.apache.hadoop.hdfs.server.namenode.NameNode "$@" -format > "$log" 2>&1 ||
    { cat "$log" >&2; exit 1; }
}

# hadoop_datanode PROCESS DIR PORT
hadoop_datanode() {
  spawn "$1" "${java[@]}" org.apache.hadoop.hdfs.server.datanode.DataNode "-Dhadoop.tmp.dir=$2/$1" \
    "-Ddfs.datanode.address=127.0.0.1:$3" "-Ddfs.datanode.ipc.address=127.0.0.1:$(($3 + 1))" \
    "-Ddfs.datanode.http.address=127.0.0.1:$(($3 + 2))"
}

# hadoop_datanode_ready PROCESS
hadoop_datanode_ready() {
  local port actors
  port=$(grep -azoP 'http.address=.*:\K\d+' "$SERVERS_DIR/$1.command" | tr -d '\0')
  actors=$(hadoop_bean "$port" DataNode,name=DataNodeInfo BPServiceActorInfo)
  [[ $actors == *RUNNING* && $actors != *CONNECTING* ]]
}

# hadoop_has_datanodes HTTP_PORT COUNT
hadoop_has_datanodes() {
  hadoop_bean "$1" NameNode,name=FSNamesystemState NumLiveDataNodes | grep ": $2" &&
    hadoop_bean "$1" NameNode,name=NameNodeInfo Safemode | grep ': ""'
}

# hadoop_bean HTTP_PORT SERVICE ATTRIBUTE
hadoop_bean() {
  curl -sf --noproxy '*' -m 10 "http://127.0.0.1:$1/jmx?get=Hadoop:service=$2::$3" | grep "\"$3\""
}
