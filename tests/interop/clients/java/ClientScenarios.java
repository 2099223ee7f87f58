import static org.apache.zookeeper.ZooDefs.Ids.CREATOR_ALL_ACL;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.zookeeper.AddWatchMode;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.KeeperException.Code;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.data.ACL;
import org.apache.zookeeper.data.Id;
import org.apache.zookeeper.data.Stat;

/** Apache ZooKeeper's own client. Each public method is a test. */
public class ClientScenarios extends Scenarios {
    private static final byte[] ONE = {1};
    private static final byte[] TWO = {2};

    private final ZooKeeper client = connect();
    private final Events events = new Events();

    public ClientScenarios() throws Exception {
        create("", CreateMode.PERSISTENT);
    }

    public void versionsGuardWrites() throws Exception {
        Stat stat = new Stat();
        expect(null, client.getData(root, false, stat));
        expect(1, client.setData(root, ONE, stat.getVersion()).getVersion());
        expectError(Code.BADVERSION, () -> client.setData(root, TWO, stat.getVersion()));
        expect(ONE, client.getData(root, false, null));
    }

    public void largeValuesSurvive() throws Exception {
        byte[] large = new byte[1_000_000];
        new Random(1).nextBytes(large);
        client.setData(root, large, -1);
        expect(large, client.getData(root, false, null));
    }

    public void pipelinedCreatesKeepTheirOrder() throws Exception {
        int count = 3000;
        BlockingQueue<String> names = new LinkedBlockingQueue<>();
        for (int i = 0; i < count; i++) {
            client.create(root + "/n", ONE, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_SEQUENTIAL,
                    (code, path, context, name) -> names.add(code + " " + name), null);
        }
        expect(count, client.getAllChildrenNumber(root));
        for (int i = 0; i < count; i++) {
            expect(String.format("0 %s/n%010d", root, i), next(names));
        }
    }

    public void ephemeralsEndWithTheirSession() throws Exception {
        ZooKeeper owner = connect();
        String path = owner.create(root + "/e", ONE, OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL);
        expect(List.of(path), owner.getEphemerals());
        expect(owner.getSessionId(), client.exists(path, events).getEphemeralOwner());
        owner.close();
        events.expectNext("NodeDeleted /e");
    }

    public void multiIsAllOrNothing() throws Exception {
        Op create = Op.create(root + "/a", ONE, OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
        Op update = Op.setData(root + "/a", TWO, 0);
        KeeperException failure = expectError(
                Code.BADVERSION, () -> client.multi(List.of(create, Op.check(root, 7), update)));
        List<Code> codes = new ArrayList<>();
        for (OpResult result : failure.getResults()) {
            codes.add(Code.get(((OpResult.ErrorResult) result).getErr()));
        }
        expect(List.of(Code.OK, Code.BADVERSION, Code.RUNTIMEINCONSISTENCY), codes);
        expect(null, client.exists(root + "/a", false));

        client.multi(List.of(create, Op.check(root, 0), update));
        List<OpResult> reads =
                client.multi(List.of(Op.getData(root + "/b"), Op.getData(root + "/a")));
        expect(new OpResult.ErrorResult(Code.NONODE.intValue()), reads.get(0));
        expect(TWO, ((OpResult.GetDataResult) reads.get(1)).getData());
    }

    public void aclsAdmitOnlyTheirOwner() throws Exception {
        ZooKeeper owner = connect();
        owner.addAuthInfo("digest", "alice:apple".getBytes());
        String path = owner.create(root + "/secret", ONE, CREATOR_ALL_ACL, CreateMode.PERSISTENT);
        client.addAuthInfo("digest", "alice:wrong".getBytes());
        expectError(Code.NOAUTH, () -> client.getData(path, false, null));

        ACL readable = ZooDefs.Ids.READ_ACL_UNSAFE.get(0);
        owner.setACL(path, Arrays.asList(CREATOR_ALL_ACL.get(0), readable), 0);
        expect(ONE, client.getData(path, false, null));
        expectError(Code.NOAUTH, () -> client.setData(path, TWO, -1));
        ACL masked = new ACL(ZooDefs.Perms.ALL, new Id("digest", "alice:x"));
        expect(List.of(masked, readable), client.getACL(path, null));
    }

    public void persistentWatchesFireUntilRemoved() throws Exception {
        client.addWatch(root, events, AddWatchMode.PERSISTENT);
        client.setData(root, ONE, -1);
        create("/a", CreateMode.PERSISTENT);
        client.setData(root, TWO, -1);
        events.expectNext("NodeDataChanged ", "NodeChildrenChanged ", "NodeDataChanged ");

        client.removeAllWatches(root, Watcher.WatcherType.Persistent, false);
        events.expectNext("PersistentWatchRemoved ");
        expectError(Code.NOWATCHER, () -> {
            client.removeAllWatches(root, Watcher.WatcherType.Any, false);
            return "a second removal";
        });
    }

    public void recursiveWatchesSurviveAReconnect() throws Exception {
        BlockingQueue<Watcher.Event.KeeperState> states = new LinkedBlockingQueue<>();
        ZooKeeper watcher =
                new ZooKeeper(address, SESSION_TIMEOUT_MS, event -> states.add(event.getState()));
        watcher.addWatch(root, events, AddWatchMode.PERSISTENT_RECURSIVE);
        expect(Watcher.Event.KeeperState.SyncConnected, next(states));

        // The server drops the watcher's connection when another one claims its session.
        Takeover.claimSession(watcher, address);
        expect(Watcher.Event.KeeperState.Disconnected, next(states));
        expect(Watcher.Event.KeeperState.SyncConnected, next(states));
        // The client restores its watches ahead of any request.
        watcher.exists(root, false);

        create("/a", CreateMode.PERSISTENT);
        client.setData(create("/a/b", CreateMode.PERSISTENT), ONE, -1);
        client.delete(root + "/a/b", -1);
        events.expectNext(
                "NodeCreated /a", "NodeCreated /a/b", "NodeDataChanged /a/b", "NodeDeleted /a/b");
    }

    public void emptiedContainersAreReaped() throws Exception {
        create("/unused", CreateMode.CONTAINER);
        create("/occupied", CreateMode.CONTAINER);
        create("/occupied/child", CreateMode.PERSISTENT);
        client.exists(create("/emptied", CreateMode.CONTAINER), events);
        client.delete(create("/emptied/child", CreateMode.PERSISTENT), -1);
        events.expectNext("NodeDeleted /emptied");
        expect(Set.of("unused", "occupied"), Set.copyOf(client.getChildren(root, false)));
    }

    public void expiredTtlNodesAreReaped() throws Exception {
        CreateMode mode = CreateMode.PERSISTENT_WITH_TTL;
        client.create(root + "/lasting", ONE, OPEN_ACL_UNSAFE, mode, null, 3_600_000);
        client.addWatch(root + "/brief", events, AddWatchMode.PERSISTENT);
        client.create(root + "/brief", ONE, OPEN_ACL_UNSAFE, mode, null, 50);
        events.expectNext("NodeCreated /brief", "NodeDeleted /brief");
        expect(List.of("lasting"), client.getChildren(root, false));
    }

    private String create(String suffix, CreateMode mode) throws Exception {
        return client.create(root + suffix, null, OPEN_ACL_UNSAFE, mode);
    }

    private static ZooKeeper connect() throws IOException {
        return new ZooKeeper(address, SESSION_TIMEOUT_MS, event -> {});
    }

    /** Records node events as their type and their path below the scenario's root. */
    private static class Events implements Watcher {
        private final BlockingQueue<String> received = new LinkedBlockingQueue<>();

        @Override
        public void process(WatchedEvent event) {
            if (event.getType() != Event.EventType.None) {
                received.add(event.getType() + " " + event.getPath().substring(root.length()));
            }
        }

        void expectNext(String... expected) throws InterruptedException {
            for (String event : expected) {
                expect(event, next(received));
            }
        }
    }
}
