import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/** WordCount ADDRESS STATE_DIR counts the words of topic t into topic counts. */
public class WordCount {
    public static void main(String[] args) {
        Properties config = new Properties();
        config.put("application.id", "words");
        config.put("bootstrap.servers", args[0]);
        config.put("state.dir", args[1]);
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        // These only shorten the test's waits.
        config.put("commit.interval.ms", 200);
        config.put("repartition.purge.interval.ms", 200);
        config.put("session.timeout.ms", 10000);

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream("t")
            .flatMapValues(line -> Arrays.asList(line.split(" ")))
            .groupBy((key, word) -> word)
            .count()
            .toStream()
            .mapValues(count -> count.toString())
            .to("counts");
        KafkaStreams streams = new KafkaStreams(builder.build(), config);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
