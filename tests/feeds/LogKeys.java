import java.io.File;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.List;
import org.apache.cassandra.config.DatabaseDescriptor;
import org.apache.cassandra.db.ClusteringPrefix;
import org.apache.cassandra.db.Mutation;
import org.apache.cassandra.db.commitlog.CommitLogDescriptor;
import org.apache.cassandra.db.commitlog.CommitLogReadHandler;
import org.apache.cassandra.db.commitlog.CommitLogReader;
import org.apache.cassandra.db.partitions.PartitionUpdate;
import org.apache.cassandra.db.rows.Row;
import org.apache.cassandra.db.rows.Unfiltered;
import org.apache.cassandra.db.rows.UnfilteredRowIterator;
import org.apache.cassandra.io.sstable.CQLSSTableWriter;
import org.apache.cassandra.utils.ByteBufferUtil;

/**
 * Prints what Cassandra's own reader finds in segments. One build runs on the jars of 3.11, 4.1 and 5.0, so whatever
 * differs between those is reached by reflection.
 *
 * Arguments: the keyspace, a file with a line for each type and two for each table (its CREATE and any INSERT), a
 * scratch folder, and the segments.
 */
public class LogKeys implements CommitLogReadHandler {
    private static String keyspace;

    public static void main(String[] arguments) throws Exception {
        keyspace = arguments[0];
        DatabaseDescriptor.toolInitialization();
        List<String> lines = Files.readAllLines(Paths.get(arguments[1]));
        int types = (int) lines.stream().filter(line -> line.startsWith("CREATE TYPE")).count();
        for (int at = types; at < lines.size(); at += 2) {
            // Building a writer is the public way to load a table's schema without a node.
            CQLSSTableWriter.Builder builder = CQLSSTableWriter.builder().inDirectory(arguments[2]);
            lines.subList(0, types).forEach(builder::withType);
            builder.forTable(lines.get(at)).using(lines.get(at + 1)).build();
        }
        Class<?> file = File.class;
        try {
            file = Class.forName("org.apache.cassandra.io.util.File");
        } catch (ClassNotFoundException before41) {
            // java.io.File it is.
        }
        Method read = CommitLogReader.class.getMethod("readCommitLogSegment", CommitLogReadHandler.class, file, boolean.class);
        for (int at = 3; at < arguments.length; at++) {
            read.invoke(new CommitLogReader(), new LogKeys(), file.getConstructor(String.class).newInstance(arguments[at]), true);
        }
        System.exit(0);
    }

    public boolean shouldSkipSegmentOnError(CommitLogReadException error) {
        throw new IllegalStateException(error);
    }

    /** Other keyspaces' mutations end up here. One of ours would show as a difference. */
    public void handleUnrecoverableError(CommitLogReadException error) {
        System.err.println(error);
    }

    public void handleMutation(Mutation mutation, int size, int location, CommitLogDescriptor descriptor) {
        if (mutation.getKeyspaceName().equals(keyspace)) {
            try {
                for (Object update : (Iterable<?>) Mutation.class.getMethod("getPartitionUpdates").invoke(mutation)) {
                    print((PartitionUpdate) update);
                }
            } catch (ReflectiveOperationException error) {
                throw new IllegalStateException(error);
            }
        }
    }

    private static void print(PartitionUpdate update) throws ReflectiveOperationException {
        Object table = PartitionUpdate.class.getMethod("metadata").invoke(update);
        Object name = table.getClass().getField(table.getClass().getName().endsWith("CFMetaData") ? "cfName" : "name").get(table);
        String start = "KEY," + name + "," + ByteBufferUtil.bytesToHex(update.partitionKey().getKey()) + ",";
        if (!update.partitionLevelDeletion().isLive()) {
            System.out.println(start + "PARTITION");
        }
        if (!update.staticRow().isEmpty()) {
            System.out.println(start + "STATIC");
        }
        UnfilteredRowIterator items = update.unfilteredIterator();
        while (items.hasNext()) {
            Unfiltered item = items.next();
            ClusteringPrefix clustering = item.clustering();
            boolean deleted = item.isRow() && !((Row) item).deletion().isLive();
            StringBuilder line = new StringBuilder(start + (deleted ? "DELETED" : clustering.kind().name()));
            for (Object value : (Object[]) ClusteringPrefix.class.getMethod("getRawValues").invoke(clustering)) {
                ByteBuffer bytes = value instanceof byte[] ? ByteBuffer.wrap((byte[]) value) : (ByteBuffer) value;
                line.append(",").append(ByteBufferUtil.bytesToHex(bytes));
            }
            System.out.println(line);
        }
    }
}
