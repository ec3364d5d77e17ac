import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** Two connectors: one from the lines of a file to topic t, and one from topics to a file. */
public class Lines {
    public static class Source extends SourceConnector {
        private Map<String, String> config;

        public String version() { return "1"; }
        public ConfigDef config() { return new ConfigDef(); }
        public void start(Map<String, String> config) { this.config = config; }
        public void stop() {}
        public Class<? extends Task> taskClass() { return Reader.class; }
        public List<Map<String, String>> taskConfigs(int most) { return List.of(config); }
    }

    public static class Reader extends SourceTask {
        private static final Map<String, String> PARTITION = Map.of("of", "lines");
        private Path file;
        private int next;

        public String version() { return "1"; }
        public void stop() {}

        public void start(Map<String, String> config) {
            file = Path.of(config.get("file"));
            Map<String, Object> offset = context.offsetStorageReader().offset(PARTITION);
            next = offset == null ? 0 : ((Number) offset.get("next")).intValue();
        }

        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(100);
            List<SourceRecord> records = new ArrayList<>();
            try {
                for (List<String> lines = Files.readAllLines(file); next < lines.size(); next++) {
                    records.add(new SourceRecord(PARTITION, Map.of("next", next + 1), "t", Schema.STRING_SCHEMA, lines.get(next)));
                }
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
            return records;
        }
    }

    public static class Sink extends SinkConnector {
        private Map<String, String> config;

        public String version() { return "1"; }
        public ConfigDef config() { return new ConfigDef(); }
        public void start(Map<String, String> config) { this.config = config; }
        public void stop() {}
        public Class<? extends Task> taskClass() { return Writer.class; }
        public List<Map<String, String>> taskConfigs(int most) { return List.of(config); }
    }

    public static class Writer extends SinkTask {
        private Path file;

        public String version() { return "1"; }
        public void start(Map<String, String> config) { file = Path.of(config.get("file")); }
        public void stop() {}

        public void put(Collection<SinkRecord> records) {
            try {
                Files.write(file, records.stream().map(r -> r.value().toString()).toList(), StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
    }
}
