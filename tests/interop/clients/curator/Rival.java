import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.Participant;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;

/**
 * Curator's side of tests/client/curator.rs: {@code Rival lock|latch CONNECT_STRING}. It contends
 * until /stop exists.
 */
public class Rival {
    public static void main(String[] arguments) throws Exception {
        try (CuratorFramework client =
                CuratorFrameworkFactory.newClient(arguments[1], new RetryOneTime(100))) {
            client.start();
            if (arguments[0].equals("lock")) {
                takeTurns(client);
            } else {
                stand(client);
            }
        }
    }

    static void takeTurns(CuratorFramework client) throws Exception {
        InterProcessMutex lock = new InterProcessMutex(client, "/lock");
        while (client.checkExists().forPath("/stop") == null) {
            lock.acquire();
            // Throws if another holder is inside.
            client.create().forPath("/inside", new byte[0]);
            write(client, "/last", "java");
            client.delete().forPath("/inside");
            lock.release();
        }
    }

    /** Keeps its view of the election in /view. */
    static void stand(CuratorFramework client) throws Exception {
        try (LeaderLatch latch = new LeaderLatch(client, "/election", "java")) {
            latch.start();
            while (client.checkExists().forPath("/stop") == null) {
                List<String> ids = latch.getParticipants().stream()
                        .map(Participant::getId)
                        .collect(Collectors.toList());
                String role = latch.hasLeadership() ? "leading" : "following";
                write(client, "/view", role + " among " + ids);
                Thread.sleep(10);
            }
        }
    }

    static void write(CuratorFramework client, String path, String text) throws Exception {
        client.setData().forPath(path, text.getBytes(StandardCharsets.UTF_8));
    }
}
