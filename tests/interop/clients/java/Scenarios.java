import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.apache.zookeeper.KeeperException;

/** Runs one scenario: {@code Scenarios CLASS METHOD HOST:PORT}. Exits 0 if it holds. */
public abstract class Scenarios {
    static final int PATIENCE_SECONDS = 60;
    /** Longer than any wait, so that an expiry never passes for a close. */
    static final int SESSION_TIMEOUT_MS = 2 * PATIENCE_SECONDS * 1000;

    static String address;
    /** A path that no other scenario uses. */
    static String root;

    public static void main(String[] arguments) {
        address = arguments[2];
        root = "/" + arguments[0] + "." + arguments[1];
        // The explicit exits end the clients' threads.
        try {
            Class<?> group = Class.forName(arguments[0]);
            group.getMethod(arguments[1]).invoke(group.getConstructor().newInstance());
            System.exit(0);
        } catch (ReflectiveOperationException failure) {
            Objects.requireNonNullElse(failure.getCause(), failure).printStackTrace();
            System.exit(1);
        }
    }

    static void expect(Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", got " + actual);
        }
    }

    static KeeperException expectError(KeeperException.Code code, Callable<?> action)
            throws Exception {
        try {
            throw new AssertionError("expected " + code + ", got " + action.call());
        } catch (KeeperException error) {
            expect(code, error.code());
            return error;
        }
    }

    static <T> T next(BlockingQueue<T> queue) throws InterruptedException {
        return Objects.requireNonNull(
                queue.poll(PATIENCE_SECONDS, TimeUnit.SECONDS), "gave up waiting for an event");
    }
}
