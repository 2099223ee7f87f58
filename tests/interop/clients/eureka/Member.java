package member;

import java.util.stream.Collectors;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.scheduling.annotation.EnableScheduling;
import org.springframework.scheduling.annotation.Scheduled;

/** Usage: Member SERVICE_URL PORT. Plays the part described in eureka/members.py. */
@SpringBootApplication
@EnableScheduling
public class Member {
    private final DiscoveryClient discovery;
    private String lastReport;

    Member(DiscoveryClient discovery) {
        this.discovery = discovery;
    }

    public static void main(String[] arguments) {
        SpringApplication.run(
                Member.class,
                "--eureka.client.service-url.defaultZone=" + arguments[0],
                "--server.port=" + arguments[1]);
    }

    @Scheduled(fixedDelay = 50)
    void report() {
        String report = discovery.getInstances("stock").stream()
                .map(ServiceInstance::getPort)
                .sorted()
                .map(String::valueOf)
                .collect(Collectors.joining(" ", "sees ", ""));
        if (!report.equals(lastReport)) {
            System.out.println(report);
            lastReport = report;
        }
    }
}
