# shellcheck shell=bash disable=SC2154
# One Apache Kafka broker in KRaft mode, with a listener for each way to connect:
#
#   $KAFKA_PLAIN      no security, and may do anything
#   $KAFKA_TLS        TLS with a client certificate; the stores are in $KAFKA_DIR
#   $KAFKA_SCRAM      SCRAM or PLAIN over TLS, as `ada` with the password `ada-secret`
#   $KAFKA_KERBEROS   GSSAPI, as the service `kafka/localhost`

kafka_version=4.1.1
kafka_jars=$cache/kafka-$kafka_version

kafka_needs() { echo kdc; }

kafka_install() {
  debian_packages kcat libsasl2-modules-gssapi-mit
  maven_jars "$kafka_jars" "org.apache.kafka:kafka_2.13:$kafka_version" org.slf4j:slf4j-simple:1.7.36
}

kafka_start() {
  local dir=$1 port=$2
  export KAFKA_DIR=$dir KAFKA_PLAIN=127.0.0.1:$port KAFKA_TLS=127.0.0.1:$((port + 1))
  export KAFKA_SCRAM=127.0.0.1:$((port + 2)) KAFKA_KERBEROS=localhost:$((port + 3))
  local controller=127.0.0.1:$((port + 4)) modules=org.apache.kafka.common.security
  local listeners=PLAIN://$KAFKA_PLAIN,TLS://$KAFKA_TLS,SCRAM://$KAFKA_SCRAM,KERBEROS://$KAFKA_KERBEROS
  kafka_make_stores
  kdc_add "$dir/kafka.keytab" kafka/localhost
  javac "${small_jvm[@]/#/-J}" -Xlint:all -Werror -proc:none -d "$dir/classes" \
    -cp "$kafka_jars/kafka-clients-$kafka_version.jar" "$definitions/kafka/JavaClient.java"
  cat > "$dir/server.properties" << END
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@$controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAIN
listeners=$listeners,CONTROLLER://$controller
advertised.listeners=$listeners
listener.security.protocol.map=PLAIN:PLAINTEXT,TLS:SSL,SCRAM:SASL_SSL,KERBEROS:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
log.dirs=$dir/data
log.cleaner.dedupe.buffer.size=4194304
log.segment.delete.delay.ms=0
num.network.threads=1
num.io.threads=2
auto.create.topics.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
group.initial.rebalance.delay.ms=0
group.consumer.min.session.timeout.ms=6000
group.consumer.session.timeout.ms=6000
group.consumer.min.heartbeat.interval.ms=500
group.consumer.heartbeat.interval.ms=500
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
super.users=User:ANONYMOUS
ssl.keystore.location=$dir/broker.p12
ssl.keystore.password=changeit
ssl.truststore.location=$dir/root.jks
ssl.truststore.password=changeit
listener.name.tls.ssl.client.auth=required
listener.name.scram.sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,PLAIN
listener.name.scram.scram-sha-256.sasl.jaas.config=$modules.scram.ScramLoginModule required;
listener.name.scram.scram-sha-512.sasl.jaas.config=$modules.scram.ScramLoginModule required;
listener.name.scram.plain.sasl.jaas.config=$modules.plain.PlainLoginModule required user_ada="ada-secret";
sasl.kerberos.service.name=kafka
listener.name.kerberos.sasl.enabled.mechanisms=GSSAPI
listener.name.kerberos.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required \\
  useKeyTab=true storeKey=true keyTab="$dir/kafka.keytab" principal="kafka/localhost@$KRB5_REALM";
END
  local java
  kafka_set_java
  "${java[@]}" kafka.tools.StorageTool format -c "$dir/server.properties" -t flumix-test-cluster-00 \
    --add-scram 'SCRAM-SHA-256=[name=ada,password=ada-secret]' \
    --add-scram 'SCRAM-SHA-512=[name=ada,password=ada-secret]' > /dev/null
  spawn kafka "${java[@]}" kafka.Kafka "$dir/server.properties"
}

kafka_ready() { kcat -L -b "$KAFKA_PLAIN" -m 2 | grep "broker 1 at"; }

# kafka_client ARGS
# Runs Kafka's own Java client. JavaClient.java lists the arguments.
kafka_client() {
  local java
  kafka_set_java
  "${java[@]}" JavaClient "$@"
}

# Sets the array `java` to the command that runs a class of Kafka's.
kafka_set_java() {
  java=(java -Xmx512m "${small_jvm[@]}" -Djava.net.preferIPv4Stack=true
    "-Djava.security.krb5.conf=$KRB5_CONFIG" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
    -cp "$KAFKA_DIR/classes:$kafka_jars/*")
}

# A root CA signs an issuing CA, which signs the broker and a client. Each CA gets a truststore of
# its own, and the other two a keystore.
kafka_make_stores() (
  cd "$KAFKA_DIR" || exit
  local name keytool=(keytool "${small_jvm[@]/#/-J}" -noprompt -storepass changeit)
  local generate=("${keytool[@]}" -genkeypair -keystore all.p12 -keyalg RSA -keysize 2048)
  "${generate[@]}" -alias root -dname CN=root -ext bc:c
  "${generate[@]}" -alias issuer -dname CN=issuer -ext bc:c -signer root
  "${generate[@]}" -alias broker -dname CN=broker -ext san=ip:127.0.0.1 -signer issuer
  "${generate[@]}" -alias client -dname CN=client -signer issuer
  for name in root issuer; do
    "${keytool[@]}" -exportcert -keystore all.p12 -alias $name |
      "${keytool[@]}" -importcert -keystore $name.jks -storetype JKS -alias $name
  done
  for name in broker client; do
    "${keytool[@]}" -importkeystore -srckeystore all.p12 -srcstorepass changeit -srcalias $name \
      -destkeystore $name.p12
  done
) >> "$SERVERS_DIR/keytool.log" 2>&1
