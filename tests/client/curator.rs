//! Recipes shared with Apache Curator, whose side is `tests/interop/clients/curator/Rival.java`.

use std::process::Command;
use std::time::Duration;

use paddock::client::recipes::{Election, Lock, Standing};

use crate::fixture::{Chroot, ROOT, create_all};
use crate::support::process::Process;
use crate::support::{PATIENCE, wait_until};

/// Starts the Java contender, which plays `role` until `/stop` exists.
fn start_rival(chroot: &Chroot, role: &str) -> Process {
    let install = Command::new(format!("{ROOT}/scripts/peers.sh")).arg("curator").status();
    assert!(install.unwrap().success());
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", "target/peers/curator/lib/*"]);
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java.args(["tests/interop/clients/curator/Rival.java", role, &chroot.via(chroot.address)]);
    Process::spawn(java.current_dir(ROOT))
}

#[test]
#[ignore = "needs Java"]
fn a_lock_and_an_inter_process_mutex_exclude_each_other() {
    let chroot = Chroot::new();
    let client = chroot.connect();
    create_all(&client, &["/last"]);
    let mut rival = start_rival(&chroot, "lock");
    wait_until("the rival's first turn", || client.get_data("/last").unwrap().0 == b"java");

    let (lock, mut handovers) = (Lock::new(&client, "/lock"), 0);
    wait_until("the lock to change sides 100 times", || {
        let _guard = lock.try_acquire(PATIENCE).unwrap().unwrap();
        client.create("/inside", "").expect("two hold the lock");
        handovers += usize::from(client.get_data("/last").unwrap().0 == b"java");
        client.set_data("/last", "rust").unwrap();
        client.delete("/inside").unwrap();
        handovers == 100
    });
    create_all(&client, &["/stop"]);
    assert!(rival.wait().success());
}

#[test]
#[ignore = "needs Java"]
fn an_election_and_a_leader_latch_agree_on_the_leader() {
    let chroot = Chroot::new();
    let client = chroot.connect();
    create_all(&client, &["/view"]);
    let wait_for_view = |view: &str| {
        wait_until(view, || client.get_data("/view").unwrap().0 == view.as_bytes());
    };
    let mut candidate = Election::join(&client, "/election", "rust").unwrap();
    assert!(candidate.wait_for_leadership(PATIENCE).unwrap().is_some());
    let mut rival = start_rival(&chroot, "latch");
    wait_for_view("following among [rust, java]");
    assert_eq!(candidate.candidates().unwrap(), [b"rust", b"java"]);
    assert_eq!(candidate.standing(), Standing::Held);

    candidate.resign().unwrap();
    let mut candidate = Election::join(&client, "/election", "rust").unwrap();
    wait_for_view("leading among [java, rust]");
    assert_eq!(candidate.candidates().unwrap(), [b"java", b"rust"]);
    assert_eq!(candidate.wait_for_leadership(Duration::ZERO), Ok(None));

    create_all(&client, &["/stop"]);
    assert!(candidate.wait_for_leadership(PATIENCE).unwrap().is_some());
    assert!(rival.wait().success());
}
