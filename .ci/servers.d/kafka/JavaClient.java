import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Kafka's own client, for the tests to compare flumix with.
 *
 * <pre>
 * produce TOPIC FILE [KEY=VALUE...]   sends each line of the file as the key and value of a record
 * consume TOPIC                       prints the partition, key and value of each record
 * forbid TOPIC USER                   denies the topic to a user
 * defaults producer|consumer          prints each setting that has a default
 * </pre>
 */
public final class JavaClient {
  private static final PrintStream OUT = new PrintStream(System.out, false, UTF_8);

  private JavaClient() {}

  public static void main(String[] args) throws IOException, ExecutionException, InterruptedException {
    Properties settings = new Properties();
    settings.put("bootstrap.servers", System.getenv("KAFKA_PLAIN"));
    for (int i = 3; i < args.length; i++) {
      String[] pair = args[i].split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    switch (args[0]) {
      case "produce" -> produce(settings, args[1], Files.readAllLines(Path.of(args[2])));
      case "consume" -> consume(settings, args[1]);
      case "forbid" -> forbid(settings, args[1], args[2]);
      case "defaults" -> printDefaults(
          args[1].equals("producer") ? ProducerConfig.configDef() : ConsumerConfig.configDef());
      default -> throw new IllegalArgumentException(args[0]);
    }
    OUT.flush();
  }

  private static void produce(Properties settings, String topic, List<String> lines)
      throws ExecutionException, InterruptedException {
    try (KafkaProducer<String, String> producer =
        new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      List<Future<RecordMetadata>> sent = new ArrayList<>();
      for (String line : lines) {
        sent.add(producer.send(new ProducerRecord<>(topic, line, line)));
      }
      for (Future<RecordMetadata> acknowledgement : sent) {
        acknowledgement.get();
      }
    }
  }

  private static void consume(Properties settings, String topic) {
    try (KafkaConsumer<String, String> consumer =
        new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
      List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
          .map(info -> new TopicPartition(topic, info.partition()))
          .toList();
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
        for (ConsumerRecord<String, String> it : consumer.poll(Duration.ofMillis(100))) {
          OUT.println(it.partition() + "\t" + it.key() + "\t" + it.value());
        }
      }
    }
  }

  private static void forbid(Properties settings, String topic, String user)
      throws ExecutionException, InterruptedException {
    ResourcePattern resource = new ResourcePattern(ResourceType.TOPIC, topic, PatternType.LITERAL);
    // A topic with any rule is closed to those whom no rule allows.
    List<AclBinding> rules = List.of(
        new AclBinding(resource, rule("*", AclPermissionType.ALLOW)),
        new AclBinding(resource, rule(user, AclPermissionType.DENY)));
    try (Admin admin = Admin.create(settings)) {
      admin.createAcls(rules).all().get();
    }
  }

  private static AccessControlEntry rule(String user, AclPermissionType permission) {
    return new AccessControlEntry("User:" + user, "*", AclOperation.ALL, permission);
  }

  private static void printDefaults(ConfigDef definition) {
    for (ConfigDef.ConfigKey key : definition.configKeys().values()) {
      if (key.hasDefault() && key.defaultValue != null && !key.internalConfig) {
        String value = ConfigDef.convertToString(key.defaultValue, key.type);
        // A list of classes comes as "class NAME", which a config would not hold.
        OUT.println(key.name + " = " + value.replace("class ", ""));
      }
    }
  }
}
