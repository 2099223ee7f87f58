import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;

/**
 * Contends for a mutex and a leader latch until the input ends: {@code Contenders HOST:PORT...}.
 * Each line of input is answered with how often each has changed hands. Exits 1 as soon as either
 * has two holders.
 */
public class Contenders {
    public static void main(String[] members) throws Exception {
        // The clients report every lost connection.
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "off");
        Seat mutex = new Seat("the mutex");
        Seat latch = new Seat("the latch");
        // One that stays with a member loses its session with it, and one that roams need not.
        List<String> connectStrings = new ArrayList<>(List.of(members));
        connectStrings.add(String.join(",", members));
        for (String connectString : connectStrings) {
            repeat(new Contender(connectString, mutex)::takeMutex);
            repeat(new Contender(connectString, latch)::takeLatch);
        }

        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            System.out.println(mutex.handovers() + " " + latch.handovers());
        }
        System.exit(0);
    }

    static void repeat(Callable<?> turn) {
        new Thread(() -> {
            try {
                while (true) {
                    turn.call();
                }
            } catch (Throwable failure) {
                failure.printStackTrace();
                System.exit(1);
            }
        }).start();
    }
}
