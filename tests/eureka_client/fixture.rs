//! The server under test, whichever it is, and an application of the test's own on it.

use std::env;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use paddock::eureka::{ClientBuilder, DiscoveryClient, Instance, InstanceBuilder, ServerConfig};
use paddock::{Config, Server};

use crate::proxy::Proxy;
use crate::support::{PATIENCE, wait_until};

pub const SERVER_VARIABLE: &str = "PADDOCK_TEST_EUREKA";

pub struct Fixture {
    pub address: SocketAddr,
    /// In upper case. Tests may share the server, but never an application.
    pub app: String,
    _server: Option<Server>,
}

impl Fixture {
    pub fn new() -> Self {
        let app = format!("APP-{}", fastrand::u64(..));
        if let Ok(address) = env::var(SERVER_VARIABLE) {
            return Self { address: address.parse().unwrap(), app, _server: None };
        }
        let mut config = Config::in_memory();
        config.eureka = Some(ServerConfig::default());
        let server = Server::start(config).unwrap();
        Self { address: server.http_address().unwrap(), app, _server: Some(server) }
    }

    pub fn with_proxy() -> (Self, Proxy) {
        let fixture = Self::new();
        let proxy = Proxy::to(fixture.address);
        (fixture, proxy)
    }

    pub fn url(&self) -> String {
        format!("http://{}/eureka/", self.address)
    }

    pub fn instance(&self, port: u16) -> InstanceBuilder {
        Instance::builder(&self.app.to_lowercase(), ([127, 0, 0, 1], port).into())
    }

    /// A client that only registers.
    pub fn register(&self, instance: InstanceBuilder) -> DiscoveryClient {
        builder(&self.url()).fetch(false).register(instance.build()).connect().unwrap()
    }

    /// Refreshes `client` until the application's instances are as `expected`.
    #[track_caller]
    pub fn await_in(&self, client: &DiscoveryClient, expected: impl Fn(&[Arc<Instance>]) -> bool) {
        wait_until("the registry to change", || {
            client.refresh().unwrap();
            let own = client.instances().into_iter().filter(|instance| instance.app == self.app);
            expected(&Vec::from_iter(own))
        });
    }

    #[track_caller]
    pub fn await_listing(&self, expected: impl Fn(&[Arc<Instance>]) -> bool) {
        let client = builder(&self.url()).delta_retention(Duration::ZERO).connect().unwrap();
        self.await_in(&client, expected);
    }
}

/// For a client that fetches only when told to, and tries its servers in order.
pub fn builder(urls: &str) -> ClientBuilder {
    DiscoveryClient::builder(urls)
        .shuffle_servers(false)
        .fetch_interval(100 * PATIENCE)
        .delta_retention(100 * PATIENCE)
        .connect_timeout(2 * PATIENCE)
        .read_timeout(2 * PATIENCE)
}
