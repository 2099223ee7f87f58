import java.io.ByteArrayInputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.ZKClientConfig;
import org.apache.zookeeper.data.ACL;
import org.apache.zookeeper.data.Id;

/** Guards a node with an x509 ACL: {@code Certified HOST:SECURE_PORT CERTIFICATES_DIRECTORY}. */
public class Certified {
    public static void main(String[] arguments) throws Exception {
        String host = arguments[0];
        String stores = arguments[1] + "/";
        List<ACL> acl = Collections.singletonList(
                new ACL(ZooDefs.Perms.ALL, new Id("x509", subject(stores + "ann.pem"))));
        byte[] data = new byte[500_000];
        Arrays.fill(data, (byte) 7);

        ZooKeeper ann = connect(host, stores, "ann.pem", "TLSv1.3");
        ann.create("/named", data, acl, CreateMode.PERSISTENT);
        check(Arrays.equals(ann.getData("/named", false, null), data), "the data differs");
        ann.create("/own", null, ZooDefs.Ids.CREATOR_ALL_ACL, CreateMode.PERSISTENT);
        check(ann.getACL("/own", null).equals(acl), "the subject is not as Java writes it");

        ZooKeeper other = connect(host, stores, "keytool.p12", "TLSv1.2");
        try {
            other.getData("/named", false, null);
            check(false, "another certificate reads the node");
        } catch (KeeperException.NoAuthException expected) {
            System.exit(0);
        }
    }

    private static ZooKeeper connect(String host, String stores, String key, String protocol)
            throws Exception {
        ZKClientConfig config = new ZKClientConfig();
        config.setProperty("zookeeper.client.secure", "true");
        config.setProperty(
                "zookeeper.clientCnxnSocket", "org.apache.zookeeper.ClientCnxnSocketNetty");
        config.setProperty("zookeeper.ssl.enabledProtocols", protocol);
        config.setProperty("zookeeper.ssl.keyStore.location", stores + key);
        config.setProperty("zookeeper.ssl.keyStore.password", key.endsWith("pem") ? "" : "secret");
        config.setProperty("zookeeper.ssl.trustStore.location", stores + "trust.p12");
        config.setProperty("zookeeper.ssl.trustStore.password", "secret");
        return new ZooKeeper(host, 60_000, event -> {}, config);
    }

    private static String subject(String pem) throws Exception {
        String text = Files.readString(Path.of(pem));
        byte[] block = text.substring(text.indexOf("-----BEGIN CERTIFICATE")).getBytes();
        X509Certificate certificate = (X509Certificate) CertificateFactory.getInstance("X.509")
                .generateCertificate(new ByteArrayInputStream(block));
        return certificate.getSubjectX500Principal().getName();
    }

    private static void check(boolean holds, String otherwise) {
        if (!holds) {
            System.err.println(otherwise);
            System.exit(1);
        }
    }
}
