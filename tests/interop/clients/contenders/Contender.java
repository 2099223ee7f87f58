import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;
import org.apache.zookeeper.KeeperException;

/** One Curator client, which leaves the seat when it is suspended or lost, as Curator asks. */
final class Contender {
    /** A third of this lies between suspension and expiry, and must cover a busy machine. */
    private static final int SESSION_TIMEOUT_MS = 6000;
    private static final int HOLD_MS = 30;
    private static final int WAIT_MS = 2000;
    private static final int RETRY_MS = 100;

    private final String connectString;
    private final Seat seat;
    private final CuratorFramework client;
    /** Stands for the present connection, and is null between two. */
    private Object connection;
    private CountDownLatch turn = new CountDownLatch(0);

    Contender(String connectString, Seat seat) {
        this.connectString = connectString;
        this.seat = seat;
        client = CuratorFrameworkFactory.builder()
                .connectString(connectString)
                .ensembleTracker(false)
                .sessionTimeoutMs(SESSION_TIMEOUT_MS)
                .connectionTimeoutMs(SESSION_TIMEOUT_MS)
                .retryPolicy(new RetryForever(RETRY_MS))
                .build();
        client.getConnectionStateListenable().addListener((ignored, state) -> notice(state));
        client.start();
    }

    Void takeMutex() throws Exception {
        Object began = awaitConnection();
        InterProcessMutex mutex = new InterProcessMutex(client, "/mutex");
        try {
            if (mutex.acquire(WAIT_MS, TimeUnit.MILLISECONDS)) {
                hold(began);
                mutex.release();
            }
        } catch (KeeperException error) {
            requireLoss(error);
        }
        return null;
    }

    Void takeLatch() throws Exception {
        Object began = awaitConnection();
        try (LeaderLatch latch = new LeaderLatch(client, "/latch")) {
            latch.start();
            if (latch.await(WAIT_MS, TimeUnit.MILLISECONDS)) {
                hold(began);
            }
        }
        return null;
    }

    /**
     * Stays until a write is answered. A holder whose member is cut off therefore stays until it is
     * told, which must be before its session expires.
     */
    private void hold(Object began) throws Exception {
        CountDownLatch over = new CountDownLatch(1);
        synchronized (this) {
            if (connection != began) {
                return;
            }
            seat.enter(this);
            turn = over;
        }
        Thread.sleep(HOLD_MS);
        client.setData().inBackground((ignored, event) -> over.countDown()).forPath("/");
        over.await();
        seat.leave(this);
    }

    private synchronized void notice(ConnectionState state) {
        connection = state.isConnected() ? new Object() : null;
        seat.leave(this);
        turn.countDown();
        notifyAll();
    }

    private synchronized Object awaitConnection() throws InterruptedException {
        while (connection == null) {
            wait();
        }
        return connection;
    }

    private static void requireLoss(KeeperException error) throws KeeperException {
        switch (error.code()) {
            case CONNECTIONLOSS, SESSIONEXPIRED, SESSIONMOVED -> { }
            // Its own node went with its session.
            case NONODE -> { }
            default -> throw error;
        }
    }

    @Override
    public String toString() {
        return "the client of " + connectString;
    }
}
