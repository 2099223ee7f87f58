//! The server stops when the desk's thread ends, and reports how it ended.

use super::*;
use crate::config::Config;

#[test]
fn a_panic_on_either_thread_ends_the_desk_while_its_port_is_still_open() {
    for command in ["ruok", "snapshot"] {
        let mut config = Config::in_memory();
        config.super_digest = Some(SUPER_DIGEST.into());
        let mut rig = Rig::start(Port::Commands, Backend::new(config, |_| panic!("on purpose")));
        let (status, _) =
            rig.send(&Visitor::local(AS_SUPER_USER), &format!("GET /commands/{command}"));
        assert_eq!(status, 500, "{command}");
        assert_ends_in_panic(rig);
    }
}

#[test]
fn a_backup_under_way_does_not_hide_a_panic_of_the_desk() {
    let mut config = Config::in_memory();
    config.super_digest = Some(SUPER_DIGEST.into());
    let (sender, visits) = mpsc::channel();
    let backend = Backend::new(config, move |visit| {
        assert_eq!(thread::current().name(), Some("paddock-backup"), "on purpose");
        _ = sender.send(visit);
    });
    let (desk, _open, queue) = Desk::open(Arc::new(backend));
    let desk = thread::spawn(|| desk.run());
    let mut backup_port = Counter::new(Port::Commands, queue.clone());
    let backup = thread::spawn(move || {
        send(&mut backup_port, &Visitor::local(AS_SUPER_USER), "GET /commands/snapshot")
    });
    let _unanswered = visits.recv_timeout(PATIENCE).unwrap();

    let mut port = Counter::new(Port::Commands, queue);
    assert_eq!(send(&mut port, &Visitor::local(""), "GET /commands/ruok").0, 500);
    assert!(backup.join().unwrap().1.contains("the server is stopping"));
    assert!(desk.join().is_err());
}

fn assert_ends_in_panic(rig: Rig) {
    let (sender, outcome) = mpsc::channel();
    let desk = rig.desk;
    thread::spawn(move || sender.send(desk.join().is_err()));
    assert_eq!(outcome.recv_timeout(PATIENCE), Ok(true));
}
