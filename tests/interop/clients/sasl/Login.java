import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;

/**
 * {@code Login HOST:PORT JAAS_FILE SECTION...}. Logs in with each section in turn, and prints how
 * that ended and the ACL of a node that only its creator may use.
 */
public class Login {
    public static void main(String[] arguments) throws Exception {
        System.setProperty("zookeeper.fips-mode", "false");
        System.setProperty("java.security.auth.login.config", arguments[1]);
        for (int index = 2; index < arguments.length; index++) {
            System.setProperty("zookeeper.sasl.clientconfig", arguments[index]);
            System.out.println(logIn(arguments[0]));
        }
    }

    static String logIn(String address) throws Exception {
        BlockingQueue<KeeperState> states = new LinkedBlockingQueue<>();
        ZooKeeper client = new ZooKeeper(address, 120_000, event -> states.add(event.getState()));
        try {
            KeeperState state = states.take();
            while (state != KeeperState.SaslAuthenticated && state != KeeperState.AuthFailed) {
                state = states.take();
            }
            if (state == KeeperState.AuthFailed) {
                return state.name();
            }
            String path = client.create(
                    "/java", null, ZooDefs.Ids.CREATOR_ALL_ACL, CreateMode.EPHEMERAL_SEQUENTIAL);
            var id = client.getACL(path, null).get(0).getId();
            return id.getScheme() + ":" + id.getId();
        } finally {
            client.close();
        }
    }
}
