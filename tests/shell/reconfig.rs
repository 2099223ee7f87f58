//! `config` and `reconfig` on an ensemble.

use std::fs;

use paddock::client::op::GetConfig;
use paddock::{Client, Config, Ensemble, MemberId, Membership, Server};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::fixture::Fixture;
use crate::support::port::reserve_address;
use crate::support::process::Process;
use crate::support::{PATIENCE, assert_contains, wait_until};

const SUPER: &str = "--auth digest:super:test";

/// Three voters, and an observer that can be removed and added without an election.
struct FourMembers {
    first: Fixture,
    members: Membership,
    _others: Vec<Server>,
    directory: TempDir,
}

impl FourMembers {
    fn start() -> Self {
        let lines = (1..=4).map(|id| {
            let role = if id == 4 { "observer" } else { "participant" };
            format!("server.{id}={}:{role};{}\n", reserve_address(), reserve_address())
        });
        let members: Membership = lines.collect::<String>().parse().unwrap();
        let directory = tempdir().unwrap();
        let servers = members.members.iter().map(|(id, member)| {
            let mut config = Config::with_data_dir(directory.path().join(id.to_string()));
            config.address.set_port(member.client.as_ref().unwrap().1);
            config.ensemble = Some(Ensemble::new(*id, members.clone()));
            config.super_digest = Some("super:D/InIHSb7yEEbrWz8b9l71RjZJU=".into());
            config.reconfig_enabled = true;
            Server::start(config).unwrap()
        });
        let mut servers: Vec<_> = servers.collect();
        let server = servers.remove(0);
        let client = Client::builder(&server.address().to_string()).connect_timeout(PATIENCE);
        let first = Fixture { client: client.connect().unwrap(), server };
        Self { first, members, _others: servers, directory }
    }

    #[track_caller]
    fn reconfig(&self, args: &str) -> Membership {
        self.first.ok(&format!("{SUPER} reconfig {args}")).parse().unwrap()
    }
}

#[test]
fn the_members_are_printed_in_each_form() {
    let four = FourMembers::start();
    let (text, _) = four.first.client.run(GetConfig::new()).unwrap();
    let Membership { members, version } = text.parse().unwrap();
    assert_eq!(members, four.members.members);
    assert_eq!(four.first.ok("config"), format!("{text}\n"));

    let clients = members.values().flat_map(|member| &member.client);
    let clients: Vec<_> = clients.map(|(host, port)| format!("{host}:{port}")).collect();
    assert_eq!(four.first.ok("config -c"), format!("{version:x} {}\n", clients.join(",")));
    let json: Value = serde_json::from_str(&four.first.ok("--json config")).unwrap();
    assert_eq!(json["clients"], Value::from(clients));
    assert_eq!(json["version"], format!("{version:x}"));
}

#[test]
fn members_are_removed_added_and_replaced() {
    let four = FourMembers::start();
    let (path, all) = (four.directory.path().join("members"), &four.members.members);
    let mut watch = Process::spawn(&mut four.first.shell("config -w"));
    wait_until("the watch", || watch.stdout().contains("version="));

    let three = four.reconfig("-remove 4");
    assert_eq!(three.members.len(), 3);
    assert!(watch.wait().success());
    assert_contains(&watch.stdout(), "NodeDataChanged /zookeeper/config\n");

    let line = format!("server.4={}", all[&MemberId(4)]);
    assert_eq!(&four.reconfig(&format!("-v {:x} -add {line}", three.version)).members, all);
    let lines = three.to_string().replace('\n', ",");
    assert_eq!(four.reconfig(&format!("-members {lines}")).members, three.members);
    let file = format!("\u{feff}# all, again\n{}", four.members).replace('\n', "\r\n");
    fs::write(&path, file).unwrap();
    assert_eq!(&four.reconfig(&format!("-file {}", path.display())).members, all);
}

#[test]
fn a_refusal_is_explained() {
    let four = FourMembers::start();
    four.first.fails("reconfig -remove 4", 1, "only the super user");
    for (args, cause) in [
        ("-v abcdef -remove 4", "the version does not match"),
        ("-remove 2 -remove 3", "two voters must remain"),
        ("-add server.5=127.0.0.1:1", "needs a whole line"),
    ] {
        four.first.fails(&format!("{SUPER} reconfig {args}"), 1, cause);
    }
}
