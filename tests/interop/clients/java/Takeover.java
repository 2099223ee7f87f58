import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.Socket;
import org.apache.zookeeper.ZooKeeper;

/** Resumes a client's session once. A second client would keep fighting for it. */
final class Takeover {
    private static final int HANDSHAKE_BYTES_BEFORE_PASSWORD = 28;

    static void claimSession(ZooKeeper client, String address) throws IOException {
        String[] hostAndPort = address.split(":");
        byte[] password = client.getSessionPasswd();
        try (Socket socket = new Socket(hostAndPort[0], Integer.parseInt(hostAndPort[1]))) {
            DataOutputStream output = new DataOutputStream(socket.getOutputStream());
            output.writeInt(HANDSHAKE_BYTES_BEFORE_PASSWORD + password.length);
            output.writeInt(0); // protocol version
            output.writeLong(0); // last zxid seen
            output.writeInt(client.getSessionTimeout());
            output.writeLong(client.getSessionId());
            output.writeInt(password.length);
            output.write(password);
            DataInputStream input = new DataInputStream(socket.getInputStream());
            input.readFully(new byte[input.readInt()]);
        }
    }
}
