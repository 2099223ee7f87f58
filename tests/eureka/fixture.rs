//! Servers to test, and the requests that most tests make.

use std::net::{SocketAddr, TcpListener};
use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use paddock::eureka::{ServerConfig, ServiceUrl};
use paddock::{Config, Server};
use serde_json::{Value, json};

use crate::support::http::{Connection, Reply, request};
use crate::support::port::reserve_address;
use crate::support::process::Paddock;
use crate::support::wait_until;

pub const ACCEPTS_JSON: &str = "Accept: application/json";
pub const SENDS_JSON: &str = "Content-Type: application/json";
pub const SENDS_XML: &str = "Content-Type: application/xml";
const FROM_A_PEER: &str = "x-netflix-discovery-replication: true";

/// Longer than any test waits, so that none passes or fails by a timeout.
const NEVER: Duration = Duration::from_secs(3600);

/// An instance of `SHOP`, with the members of `changes` put in.
pub fn instance(id: &str, changes: Value) -> Value {
    let mut instance = json!({
        "instanceId": id, "app": "SHOP", "hostName": "shop.example", "ipAddr": "127.0.0.1",
        "dataCenterInfo": {"name": "MyOwn"}, "lastDirtyTimestamp": "100",
        "leaseInfo": {"renewalIntervalInSecs": 600, "durationInSecs": 3600},
    });
    instance.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({"instance": instance})
}

pub fn url(address: SocketAddr) -> ServiceUrl {
    format!("http://{address}/eureka/").parse().unwrap()
}

pub fn settings(peers: &[SocketAddr]) -> ServerConfig {
    let mut settings = ServerConfig::default();
    settings.peers = peers.iter().copied().map(url).collect();
    settings.registers_itself = Some(false);
    settings.peer_connect_timeout = NEVER;
    settings.peer_read_timeout = NEVER;
    settings.wait_when_empty = NEVER;
    settings.max_replication_delay = NEVER;
    settings
}

/// A peer that takes connections and never answers. Drop it before its server, which waits for it.
pub fn hung_peer(address: SocketAddr) -> TcpListener {
    TcpListener::bind(address).unwrap()
}

/// Servers that are all peers of each other, and serve lists.
pub fn cluster<const N: usize>(adjust: impl Fn(&mut ServerConfig)) -> [Node; N] {
    let addresses = [(); N].map(|()| reserve_address());
    let nodes = addresses.map(|address| {
        Node::with(&addresses, |settings| {
            settings.address = address;
            adjust(settings);
        })
    });
    nodes.iter().for_each(|node| node.wait_until_open());
    nodes
}

/// A server in this process.
pub struct Node {
    pub server: Server,
    api: Api,
}

impl Node {
    pub fn alone() -> Self {
        Self::start(&[])
    }

    pub fn start(peers: &[SocketAddr]) -> Self {
        Self::with(peers, |_| {})
    }

    pub fn with(peers: &[SocketAddr], adjust: impl FnOnce(&mut ServerConfig)) -> Self {
        let mut settings = settings(peers);
        adjust(&mut settings);
        Self::launch(Config::in_memory(), settings)
    }

    pub fn at(address: SocketAddr, peers: &[SocketAddr]) -> Self {
        Self::with(peers, |settings| settings.address = address)
    }

    pub fn on_disk(directory: impl AsRef<Path>, settings: ServerConfig) -> Self {
        Self::launch(Config::with_data_dir(directory.as_ref()), settings)
    }

    fn launch(mut config: Config, settings: ServerConfig) -> Self {
        let has_password = settings.credentials.is_some();
        config.zookeeper = false;
        config.eureka = Some(settings);
        let server = Server::start(config).unwrap();
        Self { api: Api { address: server.http_address().unwrap(), has_password }, server }
    }
}

impl Deref for Node {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// A client of one server's REST API.
pub struct Api {
    pub address: SocketAddr,
    /// Whether requests present `ann:s3cret`.
    pub has_password: bool,
}

impl Api {
    pub fn of(program: &Paddock) -> Self {
        Self { address: program.address_of("http"), has_password: false }
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address)
    }

    pub fn send(&self, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Reply {
        let mut headers = headers.to_vec();
        headers.extend(self.has_password.then_some("Authorization: Basic YW5uOnMzY3JldA=="));
        self.connect().send(request(line, &headers, body)).reply()
    }

    pub fn call(&self, line: &str) -> Reply {
        self.send(line, &[ACCEPTS_JSON], "")
    }

    /// Makes a request that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) {
        assert_eq!(self.call(line).status, 200, "{line}");
    }

    #[track_caller]
    pub fn register(&self, id: &str) {
        self.register_with(id, json!({}));
    }

    #[track_caller]
    pub fn register_with(&self, id: &str, changes: Value) {
        self.post(&instance(id, changes), &[SENDS_JSON]);
    }

    /// No other server hears of such a registration.
    #[track_caller]
    pub fn register_as_peer(&self, id: &str, changes: Value) {
        self.post(&instance(id, changes), &[SENDS_JSON, FROM_A_PEER]);
    }

    #[track_caller]
    fn post(&self, instance: &Value, headers: &[&str]) {
        let reply = self.send("POST /eureka/apps/SHOP", headers, instance.to_string());
        assert_eq!(reply.status, 204, "{}", reply.text());
    }

    /// Null if `SHOP` has no such instance.
    pub fn get(&self, id: &str) -> Value {
        let reply = self.call(&format!("GET /eureka/apps/SHOP/{id}"));
        if reply.status == 404 { Value::Null } else { reply.json()["instance"].take() }
    }

    /// Each instance of the listing at `path`, as its `members` with spaces between.
    #[track_caller]
    pub fn list(&self, path: &str, members: &[&str]) -> Vec<String> {
        let listing = self.call(&format!("GET /eureka/{path}")).json();
        let applications = listing["applications"]["application"].as_array().unwrap();
        let instances = applications.iter().flat_map(|app| app["instance"].as_array().unwrap());
        let describe = |instance: &Value| {
            Vec::from_iter(members.iter().map(|name| instance[name].as_str().unwrap())).join(" ")
        };
        instances.map(describe).collect()
    }

    #[track_caller]
    pub fn ids(&self) -> Vec<String> {
        self.list("apps", &["instanceId"])
    }

    /// The page of the server's status, in XML.
    pub fn status(&self) -> String {
        self.send("GET /eureka/status", &[], "").text().into()
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.call("GET /eureka/apps").status, 403 | 503)
    }

    #[track_caller]
    pub fn wait_until_open(&self) {
        wait_until("lists to be served", || self.is_open());
    }

    /// Each of `expected` is an id and a status.
    #[track_caller]
    pub fn wait_for_list(&self, expected: &[&str]) {
        let is_reached = || self.list("apps", &["instanceId", "status"]) == expected;
        wait_until(&format!("the list to be {expected:?}"), is_reached);
    }
}
