import java.nio.charset.StandardCharsets;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryForever;
import org.apache.zookeeper.CreateMode;

/**
 * Owns /curator, and keeps in /view the connect string that Curator takes from /zookeeper/config:
 * {@code Follower HOST:PORT}. It runs until it is killed.
 */
public class Follower {
    public static void main(String[] arguments) throws Exception {
        CuratorFramework client =
                CuratorFrameworkFactory.newClient(arguments[0], new RetryForever(50));
        client.start();
        client.create().withMode(CreateMode.EPHEMERAL).forPath("/curator");
        while (true) {
            String members = client.getZookeeperClient().getCurrentConnectionString();
            client.setData().forPath("/view", members.getBytes(StandardCharsets.UTF_8));
            Thread.sleep(50);
        }
    }
}
