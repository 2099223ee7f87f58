import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import sun.security.util.HostnameChecker;

/** Prints the JDK's column of verdicts.txt: {@code Verdicts DIRECTORY CHAIN...}. */
public class Verdicts {
    private interface Check {
        void run() throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        Path directory = Path.of(arguments[0]);
        X509TrustManager trust = trustManager(read(directory.resolve("trusted.crt")));
        HostnameChecker hosts = HostnameChecker.getInstance(HostnameChecker.TYPE_TLS);
        for (int index = 1; index < arguments.length; index++) {
            Path file = directory.resolve(arguments[index] + ".pem");
            // TLS 1.3 gives "UNKNOWN" as the kind of key exchange.
            boolean client = passes(() -> trust.checkClientTrusted(read(file), "UNKNOWN"));
            boolean server = passes(() -> trust.checkServerTrusted(read(file), "UNKNOWN"));
            boolean host = passes(() -> hosts.match("localhost", read(file)[0]));
            System.out.println(arguments[index] + " " + (client ? "c" : "-")
                    + (server && host ? "s" : "-") + (client && host ? "m" : "-"));
        }
    }

    private static X509TrustManager trustManager(X509Certificate[] trusted) throws Exception {
        KeyStore store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        for (X509Certificate certificate : trusted) {
            store.setCertificateEntry("entry " + store.size(), certificate);
        }
        TrustManagerFactory factory = TrustManagerFactory.getInstance("PKIX");
        factory.init(store);
        return (X509TrustManager) factory.getTrustManagers()[0];
    }

    private static X509Certificate[] read(Path file) throws Exception {
        try (InputStream input = Files.newInputStream(file)) {
            CertificateFactory factory = CertificateFactory.getInstance("X.509");
            return factory.generateCertificates(input).toArray(new X509Certificate[0]);
        }
    }

    private static boolean passes(Check check) throws Exception {
        try {
            check.run();
            return true;
        } catch (CertificateException refusal) {
            return false;
        }
    }
}
